package etcdraft

import (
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
