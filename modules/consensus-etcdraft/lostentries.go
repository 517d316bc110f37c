package etcdraft

import (
	"fmt"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"

	"github.com/rungkv/rung/modules/core/consensus"
)

// checkHeartbeat fails if the leader counts on entries that the log lacks. A
// heartbeat's commit index is at most what its receiver has acknowledged.
func (n *node) checkHeartbeat(m *pb.Message) error {
	if m.GetType() != pb.MsgHeartbeat || m.GetTerm() < uint64(n.hard.Term) || m.GetCommit() <= uint64(n.hard.Commit) {
		return nil
	}
	if last := n.cfg.Log.Bounds().Last; m.GetCommit() > uint64(last) {
		return fmt.Errorf("etcdraft: %w: it ends at index %d, and member %x knows it to hold %d", consensus.ErrLostEntries, last, m.GetFrom(), m.GetCommit())
	}
	return nil
}

// rejectsMatched reports whether a follower rejects an append that follows an
// entry which it has acknowledged. The rejection is late, or the follower has lost
// that entry. Raft would then repeat the same append without a pause.
func (n *node) rejectsMatched(m *pb.Message) (matched bool) {
	if m.GetType() == pb.MsgAppResp && m.GetReject() && n.leadsIn(consensus.Term(m.GetTerm())) {
		n.raft.WithProgress(func(id uint64, _ raft.ProgressType, progress tracker.Progress) {
			matched = matched || id == m.GetFrom() && m.GetIndex() <= progress.Match
		})
	}
	return matched
}
