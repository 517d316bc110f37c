package hashiraft

import (
	"context"
	"testing"

	"github.com/hashicorp/raft"

	"github.com/rungkv/rung/modules/core/consensus"
)

type emptyLog struct{ consensus.Log }

func (emptyLog) Records(_, _ consensus.Index, _ int) ([]consensus.Record, error) {
	return nil, consensus.ErrUnavailable
}

func (emptyLog) Term(consensus.Index) (consensus.Term, error) { return 0, consensus.ErrUnavailable }

func TestAHaltedNodeMissesNoEntry(t *testing.T) {
	n := &node{cfg: consensus.Config{Log: emptyLog{}}}
	n.ctx, n.cancel = context.WithCancel(t.Context())
	store, entry := &logStore{n: n}, new(raft.Log)
	if err := store.GetLog(1, entry); err != raft.ErrLogNotFound {
		t.Errorf("a running node: %v", err)
	}
	n.cancel()
	if err := store.GetLog(1, entry); err != nil || !isPlaceholder(entry) {
		t.Errorf("a halted node: %+v, %v", entry, err)
	}
}
