package etcdraft

import "github.com/rungkv/rung/modules/core/consensus"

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

// appliedInTerm reports whether an entry of the present term has been applied.
// Until then a leader knows neither the commit index nor the configuration.
func (n *node) appliedInTerm() bool { return n.appliedTerm == n.hard.Term }

func (n *node) setLeadership(now leadership) {
	if now == *n.leadership.Load() {
		return
	}
	n.leadership.Store(new(now))
	if now.leader != 0 && now.term >= n.transferTerm {
		n.transferTerm = 0
	}
	n.reconfiguring, n.leaving = false, false
	if n.ctx.Err() == nil {
		n.reads.fail(consensus.ErrNotLeader)
	}
	n.changed.Broadcast()
	n.cfg.OnLeader(now.leader, now.term)
}

func (n *node) Status() consensus.Status {
	now := n.leadership.Load()
	return consensus.Status{Leader: now.leader, Term: now.term, Commit: consensus.Index(n.commit.Load())}
}
