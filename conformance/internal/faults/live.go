package faults

import (
	"context"
	"fmt"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/modules/server/admin"
)

// within checks one thing that a cluster owes soon after its faults have stopped.
func (r *Runner) within(ctx context.Context, failure string, await func(context.Context) error) error {
	bound := 30*time.Second + r.plan.heartbeats(100)
	ctx, cancel := context.WithTimeout(ctx, bound)
	defer cancel()
	if err := await(ctx); err != nil {
		return fmt.Errorf("%s within %v of the last fault: %w", failure, bound, err)
	}
	return nil
}

// awaitLive waits for a leader, and for every member to be ready.
func (r *Runner) awaitLive(ctx context.Context) error {
	if err := r.within(ctx, "no leader was elected", func(ctx context.Context) error {
		_, err := r.Cluster.Leader(ctx)
		return err
	}); err != nil {
		return err
	}
	for _, m := range r.members() {
		if err := r.within(ctx, "a member was not ready", m.AwaitReady); err != nil {
			return err
		}
	}
	return nil
}

// awaitWell is awaitLive for a cluster that must also serve the load, have no alarm, and
// settle on a version unless that is empty.
func (r *Runner) awaitWell(ctx context.Context, settles cluster.Release) error {
	if err := r.awaitLive(ctx); err != nil {
		return err
	}
	if err := r.expectNoAlarm(ctx); err != nil {
		return err
	}
	if settles != "" {
		if err := r.within(ctx, "the version did not settle", func(ctx context.Context) error {
			return r.Cluster.AwaitVersions(ctx, cluster.Versions{Cluster: settles, Storage: settles})
		}); err != nil {
			return err
		}
	}
	return r.within(ctx, "the cluster did not serve", func(ctx context.Context) error { return r.Load.AwaitWrites(ctx, writesPerStep) })
}

func (r *Runner) expectNoAlarm(ctx context.Context) error {
	var list *clientv3.AlarmResponse
	err := r.call(ctx, "the alarms", func(ctx context.Context, client *clientv3.Client) (err error) {
		list, err = client.AlarmList(ctx)
		return err
	})
	if err == nil && len(list.Alarms) > 0 {
		return fmt.Errorf("an alarm was raised: %v", list.Alarms)
	}
	return err
}

// awaitVoters waits until every member has its name, and Raft counts it as a voter. One that
// joins has neither at first.
func (r *Runner) awaitVoters(ctx context.Context) error {
	return r.awaitStatus(ctx, "every member to vote", func(s *admin.Status) bool {
		return len(s.Members) == len(r.members()) &&
			!slices.ContainsFunc(s.Members, func(m admin.Member) bool {
				return m.Name == "" || m.Role != admin.Leader && m.Role != admin.Follower
			})
	})
}
