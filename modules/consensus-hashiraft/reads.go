package hashiraft

import (
	"context"

	"github.com/rungkv/rung/modules/core/consensus"
)

// ReadIndex asks the voters whether they have seen a later term. Once the
// leader has settled, every committed entry after its no-op reaches the state
// machine, so a position will reach the commit index.
func (n *node) ReadIndex(ctx context.Context) (consensus.Index, error) {
	var askedIn *leadership
	var round uint64
	var index consensus.Index
	err := n.await(ctx, func() error {
		switch now := n.leadership.Load(); {
		case now.leader != n.cfg.ID, askedIn != nil && askedIn != now:
			return consensus.ErrNotLeader
		case !n.settled():
			return errNotYet
		case askedIn == nil:
			n.reign.round++
			askedIn, round, index = now, n.reign.round, n.commit()
			n.query()
		}
		if !n.confirmed(round) {
			return errNotYet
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
		if f := n.reign.followers[id]; f != nil && f.round < n.reign.round {
			n.send(id, signal{kind: kindQuery, term: n.term(), value: n.reign.round})
		}
	}
}

// repeatQuery makes good a lost query or confirmation.
func (n *node) repeatQuery() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.leads() && !n.confirmed(n.reign.round) {
		n.query()
	}
}

// confirmed reports whether a majority has confirmed a round. The applied
// configuration of a settled leader is at most one change behind the library's,
// so their majorities overlap.
func (n *node) confirmed(round uint64) bool {
	voters, count := n.applied.Configuration.Voters, 0
	for _, id := range voters {
		if f := n.reign.followers[id]; id == n.cfg.ID || f != nil && f.round >= round {
			count++
		}
	}
	return count > len(voters)/2
}

func (n *node) recordConfirmation(from consensus.ID, s signal) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if f := n.reign.followers[from]; f != nil && s.term == n.term() && s.value > f.round {
		f.round = s.value
		n.announceChange()
	}
}
