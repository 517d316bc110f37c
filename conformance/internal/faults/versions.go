package faults

import (
	"context"
	"fmt"
	"time"

	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/modules/server/admin"
)

// install gives a member a binary from its next start on.
func (r *Runner) install(m *cluster.Member, binary cluster.Binary) {
	r.configure(m, func(s *cluster.Settings) { s.Binary = binary })
}

func (r *Runner) roll(ctx context.Context, step Step, first *cluster.Member) error {
	members := r.startingWith(first)
	for _, m := range members[:len(members)-step.Spare] {
		binary, err := r.world.Builds.For(m.Name, step.Release)
		if err != nil {
			return err
		}
		if m.Binary == binary {
			continue
		}
		if err := r.restartAfter(ctx, m, func() error { r.install(m, binary); return nil }); err != nil {
			return err
		}
	}
	return nil
}

func (r *Runner) rollBack(ctx context.Context, step Step, first *cluster.Member) error {
	if err := r.awaitStatus(ctx, "the members to settle", func(s *admin.Status) bool { return len(s.Unsettled()) == 0 }); err != nil {
		return err
	}
	if err := r.roll(ctx, step, first); err != nil || step.Spare > 0 {
		return err
	}
	return r.awaitStatus(ctx, "the way back to end", func(s *admin.Status) bool {
		return !s.Downgrading && cluster.ReleaseOf(s.Ceiling.String()) == step.Release
	})
}

func (r *Runner) waver(ctx context.Context, step Step, first *cluster.Member) error {
	former, members := first.Binary, r.startingWith(first)
	step.Spare = 1
	if err := r.roll(ctx, step, first); err != nil {
		return err
	}
	newer, last := first.Binary, members[len(members)-1]
	if err := r.cycle(ctx, last, func() error { r.install(last, newer); return nil }); err != nil {
		return err
	}
	sleep(ctx, time.Duration(r.random.Int64N(int64(r.plan.heartbeats(oneOf(r.random, 1, 7))))))
	return r.restartAfter(ctx, first, func() error {
		r.install(first, former)
		served, err := r.tryStart(ctx, first, step.Release)
		if r.world.Logf("%s served on the former binary: %t", first, served); !served {
			r.install(first, newer)
		}
		return err
	})
}

// tryStart finds out whether a member's binary opens its data, and leaves the
// member stopped. A refusal must name the release that the data needs.
func (r *Runner) tryStart(ctx context.Context, m *cluster.Member, needs cluster.Release) (served bool, err error) {
	if err := r.startMayExit(m); err != nil {
		return false, err
	}
	defer m.Kill()
	for m.Running() {
		asking, cancel := context.WithTimeout(ctx, time.Second)
		_, err := m.Versions(asking)
		cancel()
		if err == nil || ctx.Err() != nil {
			return true, context.Cause(ctx)
		}
		sleep(ctx, r.plan.Heartbeat/2)
	}
	exit, err := m.AwaitExit(ctx)
	if err != nil || wasKilled(exit) {
		return false, err
	}
	return false, checkExit(exit, string(needs))
}

// downgrade asks again while the cluster version has yet to rise above target.
func (r *Runner) downgrade(ctx context.Context, target cluster.Release) error {
	return r.steer(ctx, "the downgrade", func(service admin.Service, ctx context.Context) error {
		verdict, err := service.Downgrade(ctx, admin.DowngradeRequest{Target: string(target), IgnoreUnreachable: true})
		if err != nil {
			return err
		}
		if !verdict.Clear() {
			return fmt.Errorf("%+v", verdict.Blockers)
		}
		if verdict.From != verdict.Target {
			return nil
		}
		status, err := service.Status(ctx)
		if err == nil && (!status.Quorum || !status.Downgrading) {
			err = fmt.Errorf("%+v", *status)
		}
		return err
	})
}
