package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/rungkv/rung/modules/server/admin"
)

// Install gives the member the binary and the engines of other settings, from its next start
// on. Its flags, directory and ports stay as they are.
func (m *Member) Install(server Settings) {
	m.Binary, m.Backend, m.Consensus, m.Etcd = server.Binary, server.Backend, server.Consensus, server.Etcd
}

// Swap restarts the member on another server, as an operator does who replaces etcd
// with Rung in place, or goes back.
func (m *Member) Swap(ctx context.Context, server Settings) error {
	m.Install(server)
	return m.Restart(ctx)
}

// Child returns the process ID of the etcd that runs under the member's Rung, or 0 if
// there is none. It finds one only on Linux.
func (m *Member) Child() int {
	if pid := m.PID(); pid != 0 {
		return childOf(pid)
	}
	return 0
}

// SignalChild sends a signal to the etcd that runs under the member's Rung, and reports
// whether there was one.
func (m *Member) SignalChild(signal syscall.Signal) bool {
	child := m.Child()
	return child != 0 && syscall.Kill(child, signal) == nil
}

// RungStatus returns what `rungctl status` gets from the member. Plain etcd has none.
func (m *Member) RungStatus(ctx context.Context) (*admin.Status, error) {
	client, err := m.Client(ctx)
	if err != nil {
		return nil, err
	}
	return admin.NewClient(client.ActiveConnection()).Status(ctx)
}

// RungLeader returns the leader of Rung's own cluster. While calls pass through,
// [Cluster.Leader] gives etcd's.
func (c *Cluster) RungLeader(ctx context.Context) (leader *Member, err error) {
	err = c.Await(ctx, "a leader of Rung", func(ctx context.Context) error {
		awake := c.awake()
		if len(awake) == 0 {
			return errors.New("no member is running")
		}
		status, err := awake[0].RungStatus(ctx)
		if err != nil {
			return err
		}
		for _, m := range status.Members {
			if leader = c.Member(m.Name); m.Role == admin.Leader && leader != nil {
				return nil
			}
		}
		return fmt.Errorf("the members are %+v", status.Members)
	})
	return leader, err
}

// AwaitCopy waits until every member of a cluster that has been swapped to Rung reports a
// verified copy of etcd on all of them, with no problem.
func (c *Cluster) AwaitCopy(ctx context.Context) error {
	members := c.Members()
	for _, m := range members {
		err := c.Await(ctx, "member "+m.Name+" to follow its etcd", func(ctx context.Context) error {
			status, err := m.RungStatus(ctx)
			if err != nil {
				return err
			}
			move, unhealthy := status.Move, func(m admin.Member) bool { return !m.Healthy }
			if !status.Quorum || len(status.Members) != len(members) || slices.ContainsFunc(status.Members, unhealthy) ||
				move == nil || move.Phase != admin.MoveFollowing || move.Verified == 0 || len(move.Problems) > 0 {
				return fmt.Errorf("the move is %+v, and the status %+v", move, *status)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
