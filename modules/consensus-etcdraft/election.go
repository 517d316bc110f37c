package etcdraft

import (
	"math/rand/v2"
	"slices"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"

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
				n.changed.Broadcast()
			})
		case <-n.ctx.Done():
			return
		}
	}
}

// runCampaigner starts a pre-vote whenever the node knows no leader, as at its
// start or after a split vote. If there is a leader, the pre-vote does not
// disturb it, and it answers with a heartbeat. If there is none, the pre-vote
// saves an election timeout.
func (n *node) runCampaigner() {
	term := n.Status().Term
	backoff := n.cfg.Heartbeat
	// Members that start together must not all campaign at once.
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
				term, backoff = now.term, n.cfg.Heartbeat
			case now.term == n.transferTerm:
			case now.term != term:
				// An election is under way. Each gets longer than the last,
				// so that a slow disk cannot keep them all from ending.
				term, pause = now.term, backoff+rand.N(backoff)
				backoff = min(2*backoff, n.cfg.Election)
			case n.configuration.Role(n.cfg.ID) == consensus.Voter:
				_ = n.raft.Campaign() // This call cannot fail.
			}
		})
	}
}

// carriesCommit reports whether a message is a pre-vote, or the refusal of one. A member that
// has applied its own removal sends only the second.
func carriesCommit(m *pb.Message) bool {
	return m.GetType() == pb.MsgPreVote || m.GetType() == pb.MsgPreVoteResp && m.GetReject()
}

// tellCommit puts the index and term of the last applied entry into two fields
// that a pre-vote does not use.
func (n *node) tellCommit(preVote *pb.Message) {
	at := n.cfg.Machine.Position()
	preVote.Commit, preVote.RejectHint = new(uint64(at.Index)), new(uint64(at.Term))
}

// learnCommit takes the commit index from a pre-vote. The member with the longest
// log may not know that a change of configuration is committed. It would then
// refuse every candidate, and could not win under the configuration before.
func (n *node) learnCommit(preVote *pb.Message) {
	commit := consensus.Index(preVote.GetCommit())
	if n.leadership.Load().leader != 0 || commit <= n.hard.Commit {
		return
	}
	if term, err := n.cfg.Log.Term(commit); err != nil || uint64(term) != preVote.GetRejectHint() {
		return
	}
	// Raft takes a commit index only from a leader. An empty append has it check the
	// entry's term again, since a write that replaces the entry may still be queued.
	n.step(&pb.Message{
		Type: pb.MsgApp.Enum(), From: preVote.From, To: preVote.To, Term: new(uint64(n.hard.Term)),
		Index: preVote.Commit, LogTerm: preVote.RejectHint, Commit: preVote.Commit,
	})
	_ = n.raft.ForgetLeader() // This call cannot fail.
}
