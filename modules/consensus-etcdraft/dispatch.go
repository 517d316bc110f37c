package etcdraft

import (
	"fmt"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/consensus/await"
)

// cause is the kind of input that raft is reacting to.
//
// Raft spreads a new commit index with empty appends, and acknowledges each.
// Those acknowledgements say nothing new and would be a quarter of all
// messages, so the leader marks such an append as commit-only, and the follower
// does not acknowledge it. Raft treats that like any lost message.
type cause uint8

const (
	ordinary cause = iota
	// afterAcknowledgement marks the empty appends that follow as commit-only.
	afterAcknowledgement
	// afterCommitOnly withholds the acknowledgement that follows.
	afterCommitOnly
)

// receive handles a message from another member.
func (n *node) receive(from consensus.ID, data []byte) {
	m, commitOnly, err := decodeMessage(from, n.cfg.ID, data)
	if err != nil {
		n.cfg.Logger.Warn("dropped a raft message", "from", from, "error", err)
		return
	}
	n.run(func() {
		if m.GetType() == pb.MsgApp && len(n.writes) >= maxQueuedWrites {
			return
		}
		if m.GetType() == pb.MsgPreVote && *n.leadership.Load() == (leadership{from, consensus.Term(m.GetTerm() - 1)}) {
			// The leader is campaigning, so it has restarted or stepped down.
			_ = n.raft.ForgetLeader() // This call cannot fail.
		}
		if carriesCommit(m) {
			n.learnCommit(m)
		}
		if err := n.checkHeartbeat(m); err != nil {
			n.failLocked(err)
			return
		}
		if n.rejectsMatched(m) {
			return
		}
		n.step(m)
		switch {
		case commitOnly:
			n.dispatch(afterCommitOnly)
		case isAcknowledgement(m):
			n.dispatch(afterAcknowledgement)
		case m.GetType() == pb.MsgTimeoutNow:
			n.timeoutNow, n.transferTerm = m, consensus.Term(m.GetTerm()+1)
		case m.GetType() == pb.MsgVote && len(m.Context) > 0: // Only the target of a transfer sets a context.
			n.transferTerm = consensus.Term(m.GetTerm())
		case m.GetType() == pb.MsgPreVote:
			n.dispatch(ordinary)
			n.sendHeartbeat(from)
		}
	})
}

func isAcknowledgement(m *pb.Message) bool {
	return m.GetType() == pb.MsgAppResp && !m.GetReject()
}

// sendHeartbeat makes a leader send a heartbeat without waiting for the next
// tick. The member's reply makes raft resume replication to it.
func (n *node) sendHeartbeat(id consensus.ID) {
	if n.leads() && n.configuration.Role(id) != consensus.Absent {
		n.send(&pb.Message{Type: pb.MsgHeartbeat.Enum(), To: new(uint64(id)), Term: new(uint64(n.hard.Term))}, false)
	}
}

func (n *node) send(m *pb.Message, commitOnly bool) {
	if m.GetType() == pb.MsgTimeoutNow {
		n.transferTerm = consensus.Term(m.GetTerm() + 1)
	}
	if carriesCommit(m) {
		n.tellCommit(m)
	}
	if !n.cfg.Transport.Send(consensus.ID(m.GetTo()), encodeMessage(m, commitOnly)) {
		n.raft.ReportUnreachable(m.GetTo())
	}
}

// dispatch passes raft's output to the writer, the applier and the transport.
// The caller holds mu.
func (n *node) dispatch(why cause) {
	for ; n.raft.HasReady(); why = ordinary {
		ready := n.raft.Ready()
		before := n.hard
		n.observe(&ready)
		voteChanged := n.hard.Term != before.Term || n.hard.Vote != before.Vote
		for _, m := range ready.Messages {
			switch m.GetType() {
			case pb.MsgStorageAppend:
				if voteChanged || needsWriter(m, why) {
					n.queueWrite(m)
				}
			case pb.MsgStorageApply:
				n.applies = append(n.applies, m)
				await.Wake(n.wakeApplier)
			case pb.MsgSnap:
				n.startSnapshot(consensus.ID(m.GetTo()), consensus.Term(m.GetTerm()))
			default:
				n.send(m, why == afterAcknowledgement && m.GetType() == pb.MsgApp && len(m.Entries) == 0)
			}
		}
	}
}

// observe records the changes of state in ready.
func (n *node) observe(ready *raft.Ready) {
	now := *n.leadership.Load()
	if !raft.IsEmptyHardState(ready.HardState) {
		now.term = consensus.Term(ready.GetTerm())
		n.hard = consensus.HardState{
			Term:     now.term,
			Vote:     consensus.ID(ready.GetVote()),
			VoteTerm: now.term,
			Commit:   consensus.Index(ready.GetCommit()),
		}
		n.commit.Store(ready.GetCommit())
	}
	if ready.SoftState != nil {
		now.leader = consensus.ID(ready.Lead)
	}
	for _, state := range ready.ReadStates {
		n.reads.confirm(state)
	}
	elected := now.leader == n.cfg.ID && !n.leads()
	n.setLeadership(now)
	if elected {
		if err := n.inheritRemoval(); err != nil {
			n.failLocked(fmt.Errorf("etcdraft: read the log: %w", err))
		}
	}
}

// needsWriter reports whether a request to the log that changes neither term
// nor vote has anything to write or release. A new commit index alone waits for
// the next write, and within a term the report of stable entries repeats that
// of the write which carried them.
func needsWriter(m *pb.Message, why cause) bool {
	if len(m.Entries) > 0 || m.Snapshot != nil {
		return true
	}
	for _, response := range m.Responses {
		withheld := why == afterCommitOnly && isAcknowledgement(response)
		if !withheld && response.GetType() != pb.MsgStorageAppendResp {
			return true
		}
	}
	return false
}
