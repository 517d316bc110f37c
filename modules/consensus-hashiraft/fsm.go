package hashiraft

import (
	"errors"
	"io"

	"github.com/hashicorp/raft"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/consensus/await"
)

var errNoSnapshots = errors.New("hashiraft: the library neither takes nor installs snapshots")

// noResponses holds the nil responses that ApplyBatch owes the library, one for
// each entry. MaxAppendEntries bounds a batch, and the library only reads them.
var noResponses [maxUnapplied]any

// fsm tells the applier how far the log is committed. It does not apply the
// entries itself: behind a slow Apply the library's queue would fill and block
// its main loop, which also answers heartbeats and votes. It never sees the no-op
// that opens a term, so each leader follows that with an empty command.
type fsm struct {
	n   *node
	log *logStore
}

func (fsm) Snapshot() (raft.FSMSnapshot, error) { return nil, errNoSnapshots }

func (fsm) Restore(io.ReadCloser) error { return errNoSnapshots }

func (f fsm) Apply(entry *raft.Log) any { return f.ApplyBatch([]*raft.Log{entry})[0] }

func (f fsm) ApplyBatch(batch []*raft.Log) []any {
	last := consensus.Index(batch[len(batch)-1].Index)
	if f.log.flush(last) == nil && f.n.ctx.Err() == nil {
		f.n.spreadCommit()
		f.n.recordCommitted(batch)
		await.Wake(f.n.wakeApplier)
	}
	return noResponses[:len(batch)]
}

// recordCommitted lets the applier go on through a batch that is committed, and
// durable in the local log.
func (n *node) recordCommitted(batch []*raft.Log) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.committed = consensus.Index(batch[len(batch)-1].Index)
	for _, e := range batch {
		if e.Type == raft.LogCommand && consensus.Term(e.Term) == n.term() {
			n.leading.uncommitted = max(n.leading.uncommitted-1, 0)
		}
	}
	n.changed.Broadcast()
}
