package hashiraft

import (
	"github.com/hashicorp/raft"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/consensus/await"
)

// leadership is who leads in a term. Each change stores a new one, so an equal
// pointer shows that nothing has changed since.
type leadership struct {
	leader consensus.ID
	term   consensus.Term
}

func (n *node) leads() bool { return n.leadership.Load().leader == n.cfg.ID }

func (n *node) leadsIn(term consensus.Term) bool {
	return *n.leadership.Load() == leadership{leader: n.cfg.ID, term: term}
}

func (n *node) term() consensus.Term { return n.leadership.Load().term }

// appliedInTerm reports whether an entry of the present term has been applied.
// Until then a leader knows neither the commit index nor the configuration.
func (n *node) appliedInTerm() bool { return n.applied.Term == n.term() }

// commit is the library's commit index, as far as the local log is durable.
// The library counts a leader's own copy of an entry before it is synced.
func (n *node) commit() consensus.Index {
	e := n.engine.Load()
	return min(consensus.Index(e.raft.CommitIndex()), e.log.durableIndex())
}

// observe runs on the library's main loop, as an observer's filter.
func (n *node) observe(o *raft.Observation) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.ctx.Err() != nil {
		return false
	}
	switch event := o.Data.(type) {
	case raft.LeaderObservation:
		n.setLeadership(leadership{leader: memberID(event.LeaderID), term: n.term()})
	case raft.PeerObservation:
		if id := memberID(event.Peer.ID); event.Removed {
			delete(n.leading.followers, id)
		} else if n.leads() {
			n.leading.followers[id] = &follower{}
		}
	}
	return false
}

func (n *node) setLeadership(now leadership) {
	before := *n.leadership.Load()
	if now == before {
		return
	}
	n.leadership.Store(new(now))
	if now.leader != 0 && now.term >= n.transferTerm {
		n.transferTerm = 0
	}
	switch {
	case now.leader == n.cfg.ID:
		// The counts start with the empty command that supervise is about to propose.
		n.leading = leaderState{followers: map[consensus.ID]*follower{}, unapplied: 1, uncommitted: 1}
		await.Wake(n.elected)
	case now.term != before.term:
		n.leading = leaderState{}
	}
	if before.leader == n.cfg.ID {
		n.commitAtStepDown = consensus.Index(n.engine.Load().raft.CommitIndex())
	}
	n.changed.Broadcast()
	n.cfg.OnLeader(now.leader, now.term)
}

func (n *node) Status() consensus.Status {
	now := n.leadership.Load()
	return consensus.Status{Leader: now.leader, Term: now.term, Commit: max(n.commit(), n.cfg.Machine.Position().Index)}
}
