package etcdraft

import (
	"testing"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/rungkv/rung/modules/core/consensus"
)

// firstTermLog holds only entries of term 1.
type firstTermLog struct{ consensus.Log }

func (firstTermLog) Term(consensus.Index) (consensus.Term, error) { return 1, nil }

func TestAPreVoteCommitsNoEntryThatHasReplacedItsOwn(t *testing.T) {
	// Raft holds entry 1 with this term, which may not have reached the log yet.
	for term, want := range map[uint64]uint64{1: 1, 2: 0} {
		storage := raft.NewMemoryStorage()
		if err := storage.Append([]*pb.Entry{{Index: new(uint64(1)), Term: &term}}); err != nil {
			t.Fatal(err)
		}
		raw, err := raft.NewRawNode(&raft.Config{ID: 1, ElectionTick: 10, HeartbeatTick: 1, MaxInflightMsgs: 1, Storage: storage})
		if err != nil {
			t.Fatal(err)
		}
		n := &node{cfg: consensus.Config{Log: firstTermLog{}}, raft: raw, hard: consensus.HardState{Term: 2}}
		n.leadership.Store(new(leadership))
		n.learnCommit(&pb.Message{From: new(uint64(2)), To: new(uint64(1)), Commit: new(uint64(1)), RejectHint: new(uint64(1))})
		if got := raw.BasicStatus().GetCommit(); got != want {
			t.Errorf("with an entry of term %d, the commit index is %d and not %d", term, got, want)
		}
	}
}
