package etcdraft

import (
	"fmt"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/rungkv/rung/modules/core/consensus"
)

func (n *node) runApplier() {
	var group []*pb.Message
	for {
		select {
		case <-n.wakeApplier:
		case <-n.ctx.Done():
			return
		}
		n.mu.Lock()
		group, n.applies = n.applies, group[:0]
		n.mu.Unlock()
		if len(group) == 0 {
			continue
		}
		changes, err := n.apply(group)
		if err != nil {
			n.fail(fmt.Errorf("etcdraft: apply: %w", err))
			return
		}
		n.run(func() { n.reportApplied(group, changes) })
		clear(group)
	}
}

// apply gives the state machine the entries that no snapshot has overtaken,
// and returns the changes of configuration among them.
func (n *node) apply(group []*pb.Message) ([]change, error) {
	n.machineMu.Lock()
	defer n.machineMu.Unlock()
	at := n.cfg.Machine.Position()
	entries := make([]consensus.Entry, 0, len(group)*len(group[0].Entries))
	var changes []change
	for _, m := range group {
		for _, e := range m.Entries {
			entry := consensus.Entry{Index: consensus.Index(e.GetIndex()), Term: consensus.Term(e.GetTerm())}
			if entry.Index <= at.Index {
				continue
			}
			if e.GetType() != pb.EntryNormal {
				c, err := decodeChange(e, at.Configuration)
				if err != nil {
					return nil, fmt.Errorf("entry %d: %w", entry.Index, err)
				}
				changes = append(changes, c)
				at.Configuration, entry.Configuration = c.result, &c.result
			} else if len(e.Data) > 0 {
				entry.Command = e.Data
			}
			entries = append(entries, entry)
		}
	}
	if len(entries) == 0 {
		return nil, nil
	}
	if len(changes) > 0 {
		// Raft uses a change only once it knows it to be committed. A member that forgot
		// that in a crash would wait for the votes of the configuration before.
		if err := n.syncCommit(at.Configuration.Index); err != nil {
			return nil, fmt.Errorf("store the commit index: %w", err)
		}
	}
	return changes, n.cfg.Machine.Apply(entries)
}

// reportApplied tells raft what apply did. The caller holds mu.
func (n *node) reportApplied(group []*pb.Message, changes []change) {
	for _, c := range changes {
		// A snapshot that raft has accepted meanwhile includes the change.
		if c.result.Index > n.restored {
			n.applyConfChange(c)
		}
	}
	for _, m := range group {
		for _, response := range m.Responses {
			n.step(response)
		}
	}
	entries := group[len(group)-1].Entries
	last := entries[len(entries)-1]
	n.setApplied(consensus.Index(last.GetIndex()), consensus.Term(last.GetTerm()))
	if len(changes) > 0 {
		n.retryTimeoutNow()
		// The members that a read is waiting for may be gone.
		n.requestReadIndex()
	}
}

func (n *node) setApplied(index consensus.Index, term consensus.Term) {
	if index <= n.applied {
		return
	}
	hadAppliedInTerm := n.appliedInTerm()
	n.applied, n.appliedTerm = index, term
	if !hadAppliedInTerm {
		n.requestReadIndex()
	}
	n.changed.Broadcast()
}
