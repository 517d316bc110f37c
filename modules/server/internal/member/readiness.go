package member

import (
	"context"
	"slices"
	"time"

	"github.com/rungkv/rung/modules/server/internal/state/membership"
)

// catchUp waits until the member has applied what was committed before it
// started, and has seen through a raise that its return allows. The wait is
// bounded, so that a member without a quorum can still be inspected.
func catchUp(ctx context.Context, env *environment, r *replica, bg *background) error {
	patience := time.NewTicker(env.requestTimeout())
	defer patience.Stop()
	for announced := false; !announced; {
		select {
		case <-bg.agent.Announced():
			announced = true
		case <-patience.C:
			if !r.hasLeader() {
				env.logger.Warn("there is no leader; admitting clients all the same")
				return nil
			}
			env.logger.Info("still catching up; clients are not admitted yet", "applied-index", uint64(r.machine.Position().Index))
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	awaitVersion(ctx, env, r)
	if env.cfg.CorruptionCheck.Initial {
		return bg.checker.CheckSelf(ctx)
	}
	bg.checker.CheckNewest(ctx)
	return nil
}

// awaitVersion spares the first clients of a new cluster the moment that it
// spends at its oldest release. A member that is slow to start is not awaited.
func awaitVersion(ctx context.Context, env *environment, r *replica) {
	for timeout := time.After(env.cfg.ElectionTimeout / 2); ; {
		cluster, changed := r.state.Members.Watch()
		founding := slices.ContainsFunc(cluster.Members, func(m membership.Member) bool { return !m.Started && m.Name != "" })
		if !founding && !cluster.Version.Cluster.IsZero() && !cluster.Version.Raise.Open() {
			return
		}
		select {
		case <-changed:
		case <-timeout:
			return
		case <-ctx.Done():
			return
		}
	}
}
