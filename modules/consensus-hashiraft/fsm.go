package hashiraft

import (
	"errors"
	"fmt"
	"io"

	"github.com/hashicorp/raft"

	"github.com/rungkv/rung/modules/core/consensus"
)

var errNoSnapshots = errors.New("hashiraft: the library neither takes nor installs snapshots")

// noResponses answers a batch, which MaxAppendEntries bounds. The library only
// reads it.
var noResponses [maxUnapplied]any

// fsm passes committed entries to the state machine. It never sees the no-op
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
		if err := f.n.apply(batch); err != nil {
			_ = f.n.fail(fmt.Errorf("apply: %w", err))
		}
	}
	return noResponses[:len(batch)]
}

func (n *node) apply(batch []*raft.Log) error {
	entries := make([]consensus.Entry, len(batch))
	for i, e := range batch {
		entry := &entries[i]
		entry.Index, entry.Term = consensus.Index(e.Index), consensus.Term(e.Term)
		if e.Type == raft.LogConfiguration {
			configuration, err := decodeConfiguration(entry.Index, e.Data)
			if err != nil {
				return err
			}
			entry.Configuration = &configuration
		} else if len(e.Data) > 0 {
			entry.Command = e.Data
		}
	}
	if err := n.cfg.Machine.Apply(entries); err != nil {
		return err
	}

	n.mu.Lock()
	defer n.mu.Unlock()
	for _, entry := range entries {
		n.applied.Index, n.applied.Term = entry.Index, entry.Term
		if entry.Configuration != nil {
			n.applied.Configuration = *entry.Configuration
		}
		if n.reign.followers != nil && n.settled() {
			n.retire(entry)
		}
	}
	n.announceChange()
	return nil
}

// retire accounts for an applied entry that this node proposed in its reign.
func (n *node) retire(entry consensus.Entry) {
	r := &n.reign
	if entry.Configuration == nil {
		r.unapplied = max(r.unapplied-1, 0)
		r.unappliedBytes = max(r.unappliedBytes-len(entry.Command), 0)
		return
	}
	r.reconfiguring = false
	if entry.Configuration.Role(n.cfg.ID) == consensus.Absent {
		n.summonSuccessor()
	}
}

func (n *node) setApplied(at consensus.Position) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.applied = at
	n.announceChange()
}
