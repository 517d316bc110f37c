package faults

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/rungkv/rung/internal/cluster"
)

// offline runs a subcommand for a member that is kept away, again if a failpoint kills it.
func (r *Runner) offline(ctx context.Context, m *cluster.Member, binary cluster.Binary, args ...string) error {
	for {
		var exit cluster.Exit
		err := r.inTurn(m, func() (err error) {
			if exit, err = m.Offline(ctx, binary, args...); err != nil || r.world.System != nil {
				return err
			}
			// Of real processes, the disk sees only the server's syncs.
			return r.Disks.Of(m).Settle()
		})
		if err != nil || exit.Code == 0 {
			return err
		}
		if !wasKilled(exit) {
			return fmt.Errorf("rung %s failed for member %s: %s", args[0], m, exit)
		}
		// A power cut that follows the failpoint gets its turn.
		sleep(ctx, r.plan.heartbeats(6))
	}
}

func (r *Runner) convert(ctx context.Context, m *cluster.Member, backend string) error {
	err := r.whileAway(func() error {
		if err := r.stop(ctx, m); err != nil || m.Backend == backend {
			return err
		}
		r.configure(m, func(s *cluster.Settings) { s.Backend = backend })
		return r.offline(ctx, m, m.Binary, "migrate", "--data-dir", m.DataDir(), "--backend", backend)
	}, m)
	if err != nil {
		return err
	}
	return m.AwaitReady(ctx)
}

// migrate follows the docs: if a dry run finds an entry in doubt, the cluster runs again first.
func (r *Runner) migrate(ctx context.Context, target cluster.Release) error {
	for {
		migrated := false
		err := r.whileAway(func() (err error) {
			migrated, err = r.tryMigrate(ctx, target)
			return err
		}, r.members()...)
		if err != nil || migrated {
			return err
		}
		r.world.Logf("a dry run found an entry in doubt")
		if err := r.awaitLive(ctx); err != nil {
			return err
		}
	}
}

func (r *Runner) tryMigrate(ctx context.Context, target cluster.Release) (migrated bool, err error) {
	members := r.members()
	if err := r.stop(ctx, members...); err != nil {
		return false, err
	}
	tool, err := r.world.Builds.Current.Release(slices.MaxFunc([]cluster.Release{target, r.release}, cluster.Release.Compare))
	if err != nil {
		return false, err
	}
	args := func(m *cluster.Member) []string {
		return []string{"migrate", "--data-dir", m.DataDir(), "--target-version", string(target)}
	}
	for _, m := range members {
		if err := r.offline(ctx, m, tool, append(args(m), "--dry-run")...); err != nil {
			if strings.Contains(err.Error(), "is not known to be committed") || strings.Contains(err.Error(), "is not yet applied") {
				return false, nil
			}
			return false, err
		}
	}
	for _, m := range members {
		binary, err := r.world.Builds.For(m.Name, target)
		if err != nil {
			return false, err
		}
		if err := r.offline(ctx, m, tool, args(m)...); err != nil {
			return false, err
		}
		r.install(m, binary)
	}
	return true, nil
}
