package hashiraft

import (
	"fmt"

	"github.com/hashicorp/raft"

	"github.com/rungkv/rung/modules/core/consensus"
)

// runApplier gives the state machine the committed entries. It reads them from
// the log, so a backlog takes no memory.
func (n *node) runApplier() {
	// read is the last index that has been taken from the log.
	var read consensus.Index
	for {
		select {
		case <-n.wakeApplier:
		case <-n.ctx.Done():
			return
		}
		n.mu.Lock()
		committed := n.committed
		n.mu.Unlock()
		for read < committed && n.ctx.Err() == nil {
			var err error
			if read, err = n.applyNext(read, committed); err != nil {
				_ = n.fail(fmt.Errorf("apply: %w", err))
				return
			}
		}
	}
}

// applyNext applies some of the entries in (after, through] that no snapshot has
// overtaken, and returns the index that it reached.
func (n *node) applyNext(after, through consensus.Index) (consensus.Index, error) {
	n.machineMu.Lock()
	defer n.machineMu.Unlock()
	if after = max(after, n.cfg.Machine.Position().Index); after >= through {
		return after, nil
	}
	records, err := n.cfg.Log.Records(after+1, through+1, maxApplyingBytes)
	if err != nil {
		return 0, fmt.Errorf("read entry %d: %w", after+1, err)
	}
	entries, err := toEntries(records)
	if err == nil && len(entries) > 0 {
		err = n.cfg.Machine.Apply(entries)
	}
	if err != nil {
		return 0, err
	}
	n.recordApplied(entries)
	return records[len(records)-1].Index, nil
}

// toEntries decodes records, and leaves out the library's no-ops.
func toEntries(records []consensus.Record) ([]consensus.Entry, error) {
	entries := make([]consensus.Entry, 0, len(records))
	for _, r := range records {
		entry := consensus.Entry{Index: r.Index, Term: r.Term}
		switch kind := raft.LogType(r.Kind); {
		case kind == raft.LogNoop:
			continue
		case kind == raft.LogConfiguration:
			configuration, err := decodeConfiguration(r.Index, r.Data)
			if err != nil {
				return nil, err
			}
			entry.Configuration = &configuration
		case len(r.Data) > 0:
			entry.Command = r.Data
		}
		entries = append(entries, entry)
	}
	return entries, nil
}

func (n *node) recordApplied(entries []consensus.Entry) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, entry := range entries {
		n.applied.Index, n.applied.Term = entry.Index, entry.Term
		if entry.Configuration != nil {
			n.applied.Configuration = *entry.Configuration
		}
		if n.leading.followers != nil && n.appliedInTerm() {
			n.countApplied(entry)
		}
	}
	n.changed.Broadcast()
}

// countApplied accounts for an applied entry that this node proposed as the leader.
func (n *node) countApplied(entry consensus.Entry) {
	r := &n.leading
	if entry.Configuration == nil {
		r.unapplied = max(r.unapplied-1, 0)
		r.unappliedBytes = max(r.unappliedBytes-len(entry.Command), 0)
		return
	}
	r.reconfiguring = false
	if entry.Configuration.Role(n.cfg.ID) == consensus.Absent {
		n.transferToLongestLog()
	}
}

func (n *node) setApplied(at consensus.Position) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.applied = at
	n.changed.Broadcast()
}
