package hashiraft

import (
	"context"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/consensus/await"
)

// ReadIndex asks the voters whether they have seen a later term. It waits until
// the leader has applied an entry of its term. Every entry after that one reaches
// the state machine, so the position is sure to reach the index returned.
func (n *node) ReadIndex(ctx context.Context) (consensus.Index, error) {
	var askedIn *leadership
	var round uint64
	var index consensus.Index
	err := n.changed.Until(ctx, n.locked, func() error {
		switch now := n.leadership.Load(); {
		case now.leader != n.cfg.ID, askedIn != nil && askedIn != now:
			return consensus.ErrNotLeader
		case !n.appliedInTerm():
			return await.ErrNotYet
		case askedIn == nil:
			n.leading.round++
			askedIn, round, index = now, n.leading.round, n.commit()
			n.query()
		}
		if !n.confirmed(round) {
			return await.ErrNotYet
		}
		return nil
	})
	if err != nil {
		return 0, err
	}
	return index, nil
}

// query sends the newest round to the voters that have not confirmed it.
func (n *node) query() {
	for _, id := range n.applied.Configuration.Voters {
		if f := n.leading.followers[id]; f != nil && f.round < n.leading.round {
			n.send(id, signal{kind: kindQuery, term: n.term(), value: n.leading.round})
		}
	}
}

// repeatQuery sends an unconfirmed round again, in case a message was lost.
func (n *node) repeatQuery() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.leads() && !n.confirmed(n.leading.round) {
		n.query()
	}
}

// confirmed reports whether a majority has confirmed a round. The applied
// configuration of a leader that has applied an entry of its term is at most one
// change behind the library's, so their majorities overlap.
func (n *node) confirmed(round uint64) bool {
	voters, count := n.applied.Configuration.Voters, 0
	for _, id := range voters {
		if f := n.leading.followers[id]; id == n.cfg.ID || f != nil && f.round >= round {
			count++
		}
	}
	return count > len(voters)/2
}

func (n *node) recordConfirmation(from consensus.ID, s signal) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if f := n.leading.followers[from]; f != nil && s.term == n.term() && s.value > f.round {
		f.round = s.value
		n.changed.Broadcast()
	}
}
