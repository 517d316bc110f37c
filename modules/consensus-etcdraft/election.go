package etcdraft

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/rungkv/rung/modules/core/consensus"
)

func (n *node) runTicker() {
	ticker := time.NewTicker(n.cfg.Heartbeat)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			n.run(func() {
				n.raft.Tick()
				// Raft abandons a transfer on a tick, and does not say so.
				n.announceChange()
			})
		case <-n.ctx.Done():
			return
		}
	}
}

// seekLeader polls the voters whenever the node knows no leader, as at its
// start or after a split vote. A pre-vote disturbs no leader, and is answered
// with a greeting; where there is none, it saves an election timeout.
func (n *node) seekLeader() {
	term := n.Status().Term
	patience := n.cfg.Heartbeat
	// Members that start together must not all stand at once.
	pause := rand.N(n.cfg.Heartbeat / 2)
	if slices.Equal(n.cfg.Machine.Position().Configuration.Voters, []consensus.ID{n.cfg.ID}) {
		pause = 0
	}
	for {
		select {
		case <-time.After(pause):
		case <-n.ctx.Done():
			return
		}
		pause = n.cfg.Heartbeat/4 + rand.N(n.cfg.Heartbeat/2)
		n.run(func() {
			switch now := n.leadership.Load(); {
			case now.leader != 0:
				term, patience = now.term, n.cfg.Heartbeat
			case now.term == n.handover:
			case now.term != term:
				// An election is under way. Each gets longer than the last,
				// so that a slow disk cannot keep them all from ending.
				term, pause = now.term, patience+rand.N(patience)
				patience = min(2*patience, n.cfg.Election)
			case n.configuration.Role(n.cfg.ID) == consensus.Voter:
				_ = n.raft.Campaign() // Raft reports no outcome.
			}
		})
	}
}

// answerSummons repeats this term's request to stand, which raft ignores while
// a change of configuration is unapplied.
func (n *node) answerSummons() {
	if n.summons != nil && consensus.Term(n.summons.GetTerm()) == n.hard.Term {
		n.step(n.summons)
	}
}

func (n *node) Transfer(ctx context.Context, to consensus.ID) error {
	// Once this node has stepped down, only time shows that the election failed.
	ctx, cancel := context.WithTimeout(ctx, 2*n.cfg.Election)
	defer cancel()
	var begunIn *leadership
	err := n.await(ctx, func() error {
		now := n.leadership.Load()
		switch {
		case now.leader == to && to != 0:
			return nil
		case begunIn == nil:
			if err := n.beginTransfer(to); err != nil {
				return err
			}
			begunIn = now
		case now == begunIn && n.raft.BasicStatus().LeadTransferee != uint64(to):
			return fmt.Errorf("etcdraft: member %v did not take over within %v", to, n.cfg.Election)
		case now != begunIn && now.leader != 0:
			return fmt.Errorf("%w, but not to member %v", consensus.ErrLeadershipLost, to)
		}
		return errNotYet
	})
	if err != nil && begunIn != nil {
		n.run(func() {
			// A transfer to the leader itself cancels the one in progress.
			if n.leadership.Load() == begunIn && n.raft.BasicStatus().LeadTransferee == uint64(to) {
				n.raft.TransferLeader(uint64(n.cfg.ID))
			}
		})
	}
	return err
}

func (n *node) beginTransfer(to consensus.ID) error {
	switch {
	case !n.leads():
		return consensus.ErrNotLeader
	case n.configuration.Role(to) != consensus.Voter:
		return fmt.Errorf("%w: member %v is not a voter", consensus.ErrInvalid, to)
	case n.raft.BasicStatus().LeadTransferee != 0:
		return consensus.ErrBusy
	}
	n.raft.TransferLeader(uint64(to))
	n.greet(to)
	return nil
}
