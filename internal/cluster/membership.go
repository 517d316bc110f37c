package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Role says whether a new member votes.
type Role int

// The roles of a new member.
const (
	Voter Role = iota
	Learner
)

// Add registers a new member with the cluster and does not start it.
func (c *Cluster) Add(ctx context.Context, settings Settings, role Role) (*Member, error) {
	m, err := c.newMember(settings)
	if err != nil {
		return nil, err
	}
	attempts := 0
	err = c.reconfigure(ctx, "adding member "+m.Name, rpctypes.ErrPeerURLExist, func(ctx context.Context, client *clientv3.Client) error {
		add := client.MemberAdd
		if role == Learner {
			add = client.MemberAddAsLearner
		}
		added, err := add(ctx, []string{m.PeerURL()})
		if attempts++; err == nil {
			m.setID(added.Member.ID)
		} else if attempts > 1 {
			// If an earlier attempt has added a voter, the quorum is checked before the URL, and refuses.
			if list, listErr := client.MemberList(ctx); listErr != nil || m.takeIDFrom(list) {
				return listErr
			}
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	// The joiner compares its flags with the members of whichever peer it asks.
	if err := c.awaitListed(ctx, m); err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.members = append(c.members, m)
	m.initialCluster, m.initialState = initialCluster(c.members), "existing"
	return m, nil
}

func (c *Cluster) awaitListed(ctx context.Context, added *Member) error {
	for _, m := range c.awake() {
		if c.network.isolates(m) {
			continue
		}
		err := c.Await(ctx, fmt.Sprintf("member %s to list %s", m, added), func(ctx context.Context) error {
			if status, err := m.Status(ctx); err != nil || status.IsLearner {
				return err
			}
			client, err := m.Client(ctx)
			if err != nil {
				return err
			}
			list, err := client.MemberList(ctx, clientv3.WithSerializable())
			if err == nil && !added.takeIDFrom(list) {
				return errors.New("it is not listed")
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// takeIDFrom reports whether the list has the member.
func (m *Member) takeIDFrom(list *clientv3.MemberListResponse) bool {
	for _, listed := range list.Members {
		if slices.Contains(listed.PeerURLs, m.PeerURL()) {
			m.setID(listed.ID)
			return true
		}
	}
	return false
}

// Join adds a member, starts it, and waits until it is ready.
func (c *Cluster) Join(ctx context.Context, settings Settings, role Role) (*Member, error) {
	m, err := c.Add(ctx, settings, role)
	if err != nil {
		return nil, err
	}
	return m, m.Restart(ctx)
}

// Promote makes a learner a voter.
func (c *Cluster) Promote(ctx context.Context, m *Member) error {
	return c.reconfigure(ctx, "promoting member "+m.Name, rpctypes.ErrMemberNotLearner, func(ctx context.Context, client *clientv3.Client) error {
		_, err := client.MemberPromote(ctx, m.ID())
		return err
	})
}

// Remove takes a member out of the cluster and ends its process. A leader
// hands over first. Its data directory stays.
func (c *Cluster) Remove(ctx context.Context, m *Member) error {
	if err := c.stepDown(ctx, m); err != nil {
		return err
	}
	m.AllowExit()
	err := c.reconfigure(ctx, "removing member "+m.Name, rpctypes.ErrMemberNotFound, func(ctx context.Context, client *clientv3.Client) error {
		_, err := client.MemberRemove(ctx, m.ID())
		return err
	})
	if err != nil {
		return err
	}
	c.mu.Lock()
	c.members = slices.DeleteFunc(c.members, func(other *Member) bool { return other == m })
	c.mu.Unlock()
	m.Kill()
	return nil
}

func (c *Cluster) stepDown(ctx context.Context, m *Member) error {
	leader, err := c.Leader(ctx)
	if err != nil || leader != m {
		return err
	}
	for _, other := range c.awake() {
		if other == m || c.network.isolates(other) {
			continue
		}
		if status, err := other.Status(ctx); err == nil && !status.IsLearner {
			return c.MoveLeader(ctx, other)
		}
	}
	return nil
}

// reconfigure sends a change to the leader, again while it answers that the
// members are not ready for one, or gives no answer. Any other refusal is returned at once,
// unless it is done, which says that an unanswered attempt has taken effect.
func (c *Cluster) reconfigure(ctx context.Context, what string, done error, change func(context.Context, *clientv3.Client) error) error {
	var result error
	unanswered := false
	err := c.Await(ctx, what, func(ctx context.Context) error {
		leader, _, err := c.findLeader(ctx)
		if err != nil {
			return err
		}
		client, err := leader.Client(ctx)
		if err != nil {
			return err
		}
		switch result = change(ctx, client); {
		case errors.Is(result, rpctypes.ErrUnhealthy), errors.Is(result, rpctypes.ErrMemberLearnerNotReady):
			return result
		case isUnanswered(result):
			unanswered = true
			return result
		case unanswered && errors.Is(result, done):
			result = nil
		}
		return nil
	})
	if err == nil && result != nil {
		return fmt.Errorf("%s: %w", what, result)
	}
	return err
}

// isUnanswered reports whether a call that ended with err may yet take effect.
func isUnanswered(err error) bool {
	code := status.Code(err)
	if refusal, ok := errors.AsType[rpctypes.EtcdError](err); ok {
		code = refusal.Code()
	}
	return code == codes.Unavailable || code == codes.DeadlineExceeded || errors.Is(err, context.DeadlineExceeded)
}
