package hashiraft

import (
	"context"
	"errors"
	"fmt"

	"github.com/hashicorp/raft"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/consensus/await"
)

// TimeoutNow is never called: only the library's own transfer uses it.
func (*transport) TimeoutNow(raft.ServerID, raft.ServerAddress, *raft.TimeoutNowRequest, *raft.TimeoutNowResponse) error {
	return errors.ErrUnsupported
}

// Transfer holds back proposals until those in flight are committed and the
// voter has the whole log, and then tells it to campaign.
func (n *node) Transfer(ctx context.Context, to consensus.ID) error {
	limited, cancel := context.WithTimeout(ctx, n.cfg.Election)
	defer cancel()
	var begunIn *leadership
	toldToCampaign := false
	err := n.changed.Until(limited, n.locked, func() error {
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
		if now == begunIn && !toldToCampaign && n.canTakeOver(to) {
			toldToCampaign = true
			n.sendTimeoutNow(to)
		}
		return await.ErrNotYet
	})
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.leadership.Load() == begunIn {
		n.leading.transferring = false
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
	case n.leading.transferring:
		return consensus.ErrBusy
	}
	n.leading.transferring = true
	return nil
}

func (n *node) canTakeOver(id consensus.ID) bool {
	f := n.leading.followers[id]
	return f != nil && n.leading.uncommitted == 0 && !n.leading.reconfiguring && f.match >= n.cfg.Log.Bounds().Last
}

// transferToLongestLog tells the voter with the longest log to campaign, so
// that a leader's removal does not cost an election timeout.
func (n *node) transferToLongestLog() {
	var successor consensus.ID
	var longest consensus.Index
	for _, id := range n.applied.Configuration.Voters {
		if f := n.leading.followers[id]; f != nil && f.match >= longest {
			successor, longest = id, f.match
		}
	}
	n.sendTimeoutNow(successor)
}

// sendTimeoutNow tells a voter to campaign. The caller holds mu.
func (n *node) sendTimeoutNow(id consensus.ID) {
	n.transferTerm = n.term() + 1
	n.send(id, signal{kind: kindTimeoutNow, term: n.term()})
}

func (n *node) expectTransfer(term consensus.Term) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.transferTerm = term
}
