package hashiraft

import "github.com/rungkv/rung/modules/core/consensus"

// follower is a leader's knowledge of another member.
type follower struct {
	// match is the end of the durable log that it shares with the leader, and
	// told the highest commit index that it was sent.
	match, told consensus.Index
	// round is the last one that it confirmed.
	round uint64
}

// prepareAppend fills in the commit index. The library's followers would apply
// up to it even a stale tail that the request does not reach. It returns no
// follower for a member that is being sent the entry that removes it.
func (n *node) prepareAppend(to consensus.ID, request *appendRequest) (*follower, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	// A replicator outlives its term, and may have read a later leader's entries.
	if !n.leadsIn(consensus.Term(request.term)) {
		return nil, consensus.ErrNotLeader
	}
	shared, f := request.end(), n.leading.followers[to]
	if f != nil {
		shared = max(shared, f.match)
	}
	request.commit = uint64(min(n.commit(), shared))
	return f, nil
}

// acknowledge records that a follower's durable log matches through an index,
// and the commit index that it was told on the way.
func (n *node) acknowledge(id consensus.ID, f *follower, match, told consensus.Index) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if f == nil || f != n.leading.followers[id] || match <= f.match || !n.leads() {
		return
	}
	f.match, f.told = match, max(f.told, told)
	n.tellCommit(id, f, n.commit())
	if n.leading.transferring {
		n.changed.Broadcast()
	}
}

// spreadCommit tells the followers of a new commit index, which the library
// leaves to the next append.
func (n *node) spreadCommit() {
	n.mu.Lock()
	defer n.mu.Unlock()
	commit := n.commit()
	for id, f := range n.leading.followers {
		n.tellCommit(id, f, commit)
	}
}

func (n *node) tellCommit(id consensus.ID, f *follower, commit consensus.Index) {
	if commit = min(commit, f.match); commit > f.told {
		f.told = commit
		n.send(id, signal{kind: kindCommit, term: n.term(), value: uint64(commit)})
	}
}
