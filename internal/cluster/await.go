package cluster

import (
	"context"
	"errors"
	"fmt"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	pollInterval   = 15 * time.Millisecond
	attemptTimeout = 3 * time.Second
)

// Await calls try, which gets a few seconds each time, until it returns nil.
// It gives up when ctx ends or a member exits unasked.
func (c *Cluster) Await(ctx context.Context, what string, try func(context.Context) error) error {
	var last error
	for {
		attempt, cancel := context.WithTimeout(ctx, attemptTimeout)
		err := try(attempt)
		cancel()
		if err == nil {
			return nil
		}
		if fault := c.Err(); fault != nil {
			return fmt.Errorf("waiting for %s: %w", what, fault)
		}
		// An attempt that ctx cut short says less than the one before it.
		if last == nil || ctx.Err() == nil {
			last = err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("waiting for %s: %w; last seen: %w", what, context.Cause(ctx), last)
		case <-time.After(max(pollInterval, c.config.Heartbeat/2)):
		}
	}
}

// AwaitReady waits until every running member that is not paused is ready.
func (c *Cluster) AwaitReady(ctx context.Context) error {
	for _, m := range c.awake() {
		if err := m.AwaitReady(ctx); err != nil {
			return err
		}
	}
	return nil
}

// AwaitReady waits until the member serves clients and has applied all that
// was committed before the call.
func (m *Member) AwaitReady(ctx context.Context) error {
	var committed uint64
	return m.cluster.Await(ctx, "member "+m.Name+" to catch up", func(ctx context.Context) error {
		// gRPC calls would wait for a connection, and hide a member's exit.
		if _, err := m.Versions(ctx); err != nil {
			return err
		}
		status, err := m.Status(ctx)
		if err != nil {
			return err
		}
		if status.Leader == 0 {
			return errors.New("it has no leader")
		}
		if !status.IsLearner {
			return m.readLinearizably(ctx)
		}
		// A learner serves no linearizable reads.
		if committed == 0 {
			_, leader, err := m.cluster.findLeader(ctx)
			if err != nil {
				return err
			}
			committed = leader.RaftAppliedIndex
		}
		if status.RaftAppliedIndex < committed {
			return fmt.Errorf("it has applied %d of %d", status.RaftAppliedIndex, committed)
		}
		return nil
	})
}

func (m *Member) readLinearizably(ctx context.Context) error {
	client, err := m.Client(ctx)
	if err == nil {
		_, err = client.Get(ctx, "health", clientv3.WithCountOnly())
	}
	return err
}

// AwaitVersions waits until the member reports the versions. An empty field
// matches anything, and a series such as "3.7" matches each of its releases.
func (m *Member) AwaitVersions(ctx context.Context, want Versions) error {
	matches := func(got, want Release) bool { return want == "" || got == want || got.series() == want }
	return m.cluster.Await(ctx, fmt.Sprintf("member %s to report %+v", m, want), func(ctx context.Context) error {
		got, err := m.Versions(ctx)
		if err != nil {
			return err
		}
		if !matches(got.Binary, want.Binary) || !matches(got.Cluster, want.Cluster) || !matches(got.Storage, want.Storage) {
			return fmt.Errorf("%+v", got)
		}
		return nil
	})
}

// AwaitVersions is [Member.AwaitVersions] for every running member that is
// not paused.
func (c *Cluster) AwaitVersions(ctx context.Context, want Versions) error {
	for _, m := range c.awake() {
		if err := m.AwaitVersions(ctx, want); err != nil {
			return err
		}
	}
	return nil
}

func (c *Cluster) awake() []*Member {
	var awake []*Member
	for _, m := range c.Running() {
		if !m.frozen() {
			awake = append(awake, m)
		}
	}
	return awake
}
