// Package rollout moves a running cluster to another release, up or down, or
// restarts it on the release that it has, one member at a time.
//
// A run keeps to these rules:
//
//   - It changes nothing without holding [LockKey].
//   - The cluster version cannot rise while binaries are being replaced, so
//     until the run finalizes every member can be put back.
//   - It stops a member only when the quorum can spare it, and clients have had
//     time to connect to another.
//   - It keeps no record. What remains to be done follows from the cluster's
//     state, so a run may be killed at any point and repeated.
package rollout

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/tools/rungctl/internal/display"
)

// DefaultPause outlasts gRPC's first wait before it redials a member. It serves
// clients that know only some of the members; for those that know all, a run
// paces itself.
const DefaultPause = 1500 * time.Millisecond

// Options describe a run.
type Options struct {
	// Either To is set, or Restart, which keeps each member on its release.
	To      Target
	Restart bool
	Replace Replacer
	// BackupDir receives a snapshot before anything changes. Empty skips that.
	BackupDir string
	// DryRun stops after the plan, and writes nothing.
	DryRun bool
	// KeepHold leaves the cluster version held at the end.
	KeepHold bool
	// MemberTimeout bounds the replacement of one member, its return, and each
	// other wait but that for the migrations.
	MemberTimeout time.Duration
	// Pause is the least time between one member's return and the next one's stop.
	Pause time.Duration
	// Soak is how long the members are watched after the first is replaced, and
	// again after the last.
	Soak time.Duration
	// RequestTimeout bounds one request.
	RequestTimeout time.Duration
	// Out receives the progress, which is redrawn in place if Live is set.
	Out  io.Writer
	Live bool
}

// run is one rollout in progress.
type run struct {
	Options
	client   *clientv3.Client
	admin    admin.Service
	progress *progress
	lock     *lock
	pacer    pacer
	// target is the release that To stands for.
	target version.Version
	// changed holds the members that this run has touched, as they were before.
	changed []admin.Member
}

// Run performs a rollout. If ctx ends, it stops where it is and undoes nothing.
func Run(ctx context.Context, config clientv3.Config, options Options) error {
	client, err := connect(ctx, config)
	if err != nil {
		return err
	}
	defer func() { _ = client.Close() }()
	r := &run{Options: options, client: client, admin: admin.NewClient(client.ActiveConnection()), progress: newProgress(options.Out, options.Live)}
	defer r.progress.close()

	err = r.perform(ctx)
	if err != nil && ctx.Err() != nil {
		return errors.New("the rollout was interrupted; run the same command again to carry on")
	}
	return err
}

func (r *run) perform(ctx context.Context) error {
	start, err := r.observe(ctx)
	if err != nil {
		return err
	}
	r.useAllMembers(ctx, start)
	if start.Quorum {
		if err := r.checkRoot(ctx); err != nil {
			return err
		}
	}
	if !r.DryRun {
		if err := r.takeLock(ctx); err != nil {
			return err
		}
		defer r.lock.release(ctx)
		if start, err = r.observe(ctx); err != nil {
			return err
		}
	}

	p, err := r.plan(start)
	if err != nil {
		return err
	}
	if len(p.steps(r.Soak)) > 0 {
		if err := r.prepare(ctx, p); err != nil {
			return err
		}
	}
	if r.DryRun {
		r.progress.printf("This was a dry run: nothing has changed.")
		return nil
	}

	if err := r.begin(ctx, p); err != nil {
		return err
	}
	if err := r.replaceAll(ctx, p); err != nil {
		if failure, failed := errors.AsType[*memberFailure](err); failed && ctx.Err() == nil {
			return r.rollBack(ctx, start, p, failure)
		}
		return err
	}
	outcome, err := r.end(ctx, p)
	if err != nil {
		return err
	}
	// Whatever stops a member next, such as another run, cannot know of these restarts.
	if start.voters() > 1 {
		if err := r.awaitClients(ctx, r.pacer.allRedialedAt()); err != nil {
			return err
		}
	}
	r.progress.printf("%s", outcome)
	return nil
}

func (r *run) plan(s state) (plan, error) {
	if r.Restart {
		return makeRestartPlan(s, r.KeepHold)
	}
	r.target = r.To.resolve(s)
	return makePlan(s, r.target, r.KeepHold)
}

func (r *run) takeLock(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, r.RequestTimeout+4*lockTTL*time.Second)
	defer cancel()
	r.progress.beginWait()
	purpose := "rollout to " + r.To.String()
	if r.Restart {
		purpose = "rolling restart"
	}
	var err error
	r.lock, err = acquire(ctx, r.client, purpose, func(holder string) {
		r.progress.waiting(fmt.Sprintf("the lock of %q expires within seconds if that run has died", holder))
	})
	if err != nil && !errors.Is(err, ErrLocked) {
		return fmt.Errorf("taking the rollout's lock, which needs a quorum: %w", err)
	}
	return err
}

// begin pins the cluster version, and waits until every binary can be replaced.
func (r *run) begin(ctx context.Context, p plan) error {
	var err error
	switch {
	case p.hold:
		err = r.change(ctx, "Holding the cluster version", r.admin.Hold)
	case p.downgrade:
		err = r.enableDowngrade(ctx)
	}
	if err != nil || r.Restart {
		return err
	}
	// A migration takes time in proportion to the data, so it has no limit.
	_, err = r.poll(ctx, func(s state) error { return s.replaceable(r.target) })
	return err
}

// enableDowngrade has no time limit, as the server repeats the preflight.
func (r *run) enableDowngrade(ctx context.Context) error {
	if err := r.confirmLock(ctx); err != nil {
		return err
	}
	r.progress.printf("Enabling the downgrade to %s", display.Release(r.target))
	verdict, err := r.admin.Downgrade(ctx, admin.DowngradeRequest{Target: r.target.String()})
	if err != nil {
		return fmt.Errorf("enabling the downgrade: %w", err)
	}
	return blockers(verdict)
}

// end finalizes, waits for the cluster to settle, and says what was achieved.
func (r *run) end(ctx context.Context, p plan) (outcome string, err error) {
	if p.finalize {
		if err := r.change(ctx, "Finalizing", r.admin.Finalize); err != nil {
			return "", err
		}
	}
	held := fmt.Sprintf(", and the cluster version is held at %s. `rungctl finalize` ends the hold.", display.Release(p.heldAt()))
	switch {
	case r.Restart && p.staysHeld:
		return "Every member was restarted" + held, nil
	case r.Restart:
		return "Every member was restarted.", nil
	case p.staysHeld:
		return "Every member runs " + display.Release(r.target) + held, nil
	}
	if _, err := r.await(ctx, func(s state) error { return s.settled(r.target) }); err != nil {
		return "", fmt.Errorf("every member was replaced, but %w; see `rungctl status`", err)
	}
	return fmt.Sprintf("The cluster is at %s.", display.Release(r.target)), nil
}

// change makes one change to the cluster's state, under the lock.
func (r *run) change(ctx context.Context, what string, request func(context.Context) error) error {
	if err := r.confirmLock(ctx); err != nil {
		return err
	}
	r.progress.printf("%s", what)
	ctx, cancel := context.WithTimeout(ctx, r.RequestTimeout)
	defer cancel()
	return request(ctx)
}

func (r *run) confirmLock(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, r.RequestTimeout)
	defer cancel()
	if err := r.lock.confirm(ctx); err != nil {
		return fmt.Errorf("confirming the rollout's lock: %w", err)
	}
	return nil
}
