package rollout

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/rungkv/rung/modules/core/downgrade"
	"github.com/rungkv/rung/tools/rungctl/internal/display"
)

// prepare checks the cluster, saves the backup unless the run is dry, and shows the plan.
func (r *run) prepare(ctx context.Context, p plan) error {
	s, err := r.await(ctx, func(s state) error { return s.healthyExcept(p.stopped) })
	if err != nil {
		return fmt.Errorf("the cluster is not healthy: %w; see `rungctl status`", err)
	}
	if err := r.checkAlarms(ctx); err != nil {
		return err
	}
	if voters := s.voters(); voters < 3 && len(p.replace) > 0 {
		r.progress.printf("Warning: with fewer than three voters (this cluster has %d), it is unavailable while a member restarts.", voters)
	}
	if p.downgrade {
		if err := r.preflight(ctx); err != nil {
			return err
		}
	}
	switch {
	case r.BackupDir == "":
	case r.DryRun:
		if err := checkWritable(r.BackupDir); err != nil {
			return fmt.Errorf("a backup could not be saved in %s: %w; choose another --backup-dir", r.BackupDir, err)
		}
		r.progress.printf("A real run first saves a backup in %s.", r.BackupDir)
	default:
		r.progress.printf("Saving a backup")
		path, err := saveBackup(ctx, r.client, r.BackupDir)
		if err != nil {
			return fmt.Errorf("saving a backup in %s: %w", r.BackupDir, err)
		}
		r.progress.printf("    %s", path)
	}
	r.progress.printf("Plan:")
	for i, step := range p.steps(r.Soak) {
		r.progress.printf("    %d. %s", i+1, step)
	}
	if !r.Restart && len(p.replace) > 0 {
		r.progress.printf("The command gets RUNG_TO=%s, and RUNG_TO=%s to put a member back.", r.To, r.To.spell(p.replace[0].BinaryVersion))
	}
	return nil
}

// checkRoot makes a read that only the root role may make, so that a run which
// would be refused halfway is refused before it writes anything.
func (r *run) checkRoot(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, r.RequestTimeout)
	defer cancel()
	if _, err := r.client.RoleList(ctx); errors.Is(err, rpctypes.ErrPermissionDenied) || errors.Is(err, rpctypes.ErrUserNotFound) {
		return fmt.Errorf("%w (this needs a --user with the root role)", err)
	}
	return nil // The steps that follow explain any other failure.
}

func (r *run) checkAlarms(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, r.RequestTimeout)
	defer cancel()
	reply, err := r.client.AlarmList(ctx)
	if err != nil {
		return fmt.Errorf("listing the alarms: %w", err)
	}
	if len(reply.Alarms) > 0 {
		alarm := reply.Alarms[0]
		return fmt.Errorf("member %x has raised the alarm %s; resolve it, then run `etcdctl alarm disarm`", alarm.MemberID, alarm.Alarm)
	}
	return nil
}

// preflight has no time limit, as every member reads all its data.
func (r *run) preflight(ctx context.Context) error {
	r.progress.printf("Running the preflight for %s", display.Release(r.target))
	stop := display.FollowPreflight(ctx, r.admin.Status, r.progress.printf)
	verdict, err := r.admin.Preflight(ctx, r.target.String())
	stop()
	if err != nil {
		return fmt.Errorf("the preflight for %s: %w", display.Release(r.target), err)
	}
	for line := range strings.Lines(display.Verdict(verdict)) {
		r.progress.printf("    %s", display.Printable(strings.TrimSuffix(line, "\n")))
	}
	return blockers(verdict)
}

func blockers(verdict *downgrade.Verdict) error {
	var found []error
	for _, blocker := range verdict.Blockers {
		found = append(found, errors.New("the downgrade is blocked: "+display.Printable(blocker.Message)))
	}
	return errors.Join(found...)
}
