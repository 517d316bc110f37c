package hashiraft

import (
	"context"
	"errors"
	"fmt"

	"github.com/hashicorp/raft"

	"github.com/rungkv/rung/modules/core/consensus"
)

// TimeoutNow belongs to the library's own transfer.
func (*transport) TimeoutNow(raft.ServerID, raft.ServerAddress, *raft.TimeoutNowRequest, *raft.TimeoutNowResponse) error {
	return errors.ErrUnsupported
}

// Transfer holds back proposals until those in flight are applied and the
// voter has the whole log, and then summons it to stand.
func (n *node) Transfer(ctx context.Context, to consensus.ID) error {
	limited, cancel := context.WithTimeout(ctx, n.cfg.Election)
	defer cancel()
	var begunIn *leadership
	summoned := false
	err := n.await(limited, func() error {
		now := n.leadership.Load()
		switch {
		case now.leader == to && to != 0:
			return nil
		case begunIn == nil:
			if err := n.beginTransfer(to); err != nil {
				return err
			}
			begunIn = now
		case now != begunIn && now.leader != 0:
			return fmt.Errorf("%w, but not to member %v", consensus.ErrLeadershipLost, to)
		}
		if now == begunIn && !summoned && n.canTakeOver(to) {
			summoned = true
			n.summon(to)
		}
		return errNotYet
	})
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.leadership.Load() == begunIn {
		n.reign.transferring = false
	}
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		return fmt.Errorf("hashiraft: member %v did not take over within %v", to, n.cfg.Election)
	}
	return err
}

func (n *node) beginTransfer(to consensus.ID) error {
	switch {
	case !n.leads():
		return consensus.ErrNotLeader
	case n.applied.Configuration.Role(to) != consensus.Voter:
		return fmt.Errorf("%w: member %v is not a voter", consensus.ErrInvalid, to)
	case n.reign.transferring:
		return consensus.ErrBusy
	}
	n.reign.transferring = true
	return nil
}

func (n *node) canTakeOver(id consensus.ID) bool {
	f := n.reign.followers[id]
	return f != nil && n.reign.unapplied == 0 && !n.reign.reconfiguring && f.match >= n.cfg.Log.Bounds().Last
}

// summonSuccessor asks the voter with the longest log to stand, so that a
// leader's removal does not cost an election timeout.
func (n *node) summonSuccessor() {
	var successor consensus.ID
	var longest consensus.Index
	for _, id := range n.applied.Configuration.Voters {
		if f := n.reign.followers[id]; f != nil && f.match >= longest {
			successor, longest = id, f.match
		}
	}
	n.summon(successor)
}

// summon tells a voter to stand. The caller holds mu.
func (n *node) summon(id consensus.ID) {
	n.handover = n.term() + 1
	n.send(id, signal{kind: kindSummons, term: n.term()})
}

func (n *node) expectHandover(term consensus.Term) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.handover = term
}
