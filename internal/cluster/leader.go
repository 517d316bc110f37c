package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// Leader waits until a member leads in the highest term that any reports.
func (c *Cluster) Leader(ctx context.Context) (*Member, error) {
	var leader *Member
	err := c.Await(ctx, "a leader", func(ctx context.Context) (err error) {
		leader, _, err = c.findLeader(ctx)
		return err
	})
	return leader, err
}

func (c *Cluster) findLeader(ctx context.Context) (*Member, *clientv3.StatusResponse, error) {
	// A member that does not answer must leave time to use the others' answers.
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	members := c.awake()
	statuses := make([]*clientv3.StatusResponse, len(members))
	failures := make([]error, len(members))
	var asking sync.WaitGroup
	for i, m := range members {
		asking.Go(func() { statuses[i], failures[i] = m.Status(ctx) })
	}
	asking.Wait()

	var term uint64
	for _, status := range statuses {
		if status != nil && status.Leader != 0 {
			term = max(term, status.RaftTerm)
		}
	}
	for i, status := range statuses {
		if status != nil && status.RaftTerm == term && status.Leader == status.Header.GetMemberId() {
			return members[i], status, nil
		}
	}
	return nil, nil, errors.Join(errors.New("no member leads"), errors.Join(failures...))
}

// LeaderLast returns the members in the order of a planned roll.
func (c *Cluster) LeaderLast(ctx context.Context) ([]*Member, error) {
	leader, err := c.Leader(ctx)
	if err != nil {
		return nil, err
	}
	return append(slices.DeleteFunc(c.Members(), func(m *Member) bool { return m == leader }), leader), nil
}

// MoveLeader makes a member the leader.
func (c *Cluster) MoveLeader(ctx context.Context, to *Member) error {
	return c.Await(ctx, "member "+to.Name+" to lead", func(ctx context.Context) error {
		leader, _, err := c.findLeader(ctx)
		if err != nil || leader == to {
			return err
		}
		client, err := leader.Client(ctx)
		if err != nil {
			return err
		}
		if _, err := client.MoveLeader(ctx, to.ID()); err != nil {
			return err
		}
		return fmt.Errorf("member %s was asked to hand over", leader)
	})
}
