package etcdraft

import (
	"errors"
	"math"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/rungkv/rung/modules/core/consensus"
)

// storage is raft's read-only view of the host's log and state machine.
type storage struct {
	log     consensus.Log
	machine consensus.StateMachine
	initial consensus.HardState
}

func (s storage) InitialState() (*pb.HardState, *pb.ConfState, error) {
	return &pb.HardState{
		Term:   new(uint64(s.initial.Term)),
		Vote:   new(uint64(s.initial.Vote)),
		Commit: new(uint64(s.initial.Commit)),
	}, toConfState(s.machine.Position().Configuration), nil
}

func (s storage) FirstIndex() (uint64, error) { return uint64(s.log.Bounds().Base) + 1, nil }

func (s storage) LastIndex() (uint64, error) { return uint64(s.log.Bounds().Last), nil }

func (s storage) Term(i uint64) (uint64, error) {
	term, err := s.log.Term(consensus.Index(i))
	return uint64(term), toRaftError(err)
}

func (s storage) Entries(from, to, maxBytes uint64) ([]*pb.Entry, error) {
	records, err := s.log.Records(consensus.Index(from), consensus.Index(to), int(min(maxBytes, math.MaxInt32)))
	if err != nil {
		return nil, toRaftError(err)
	}
	entries := newEntries(len(records))
	for i, r := range records {
		setEntry(entries[i], r)
	}
	return entries, nil
}

// Snapshot only describes the state, which is captured when it is sent.
func (s storage) Snapshot() (*pb.Snapshot, error) { return toSnapshot(s.machine.Position()), nil }

// toRaftError returns the bare errors that raft compares by identity.
func toRaftError(err error) error {
	switch {
	case errors.Is(err, consensus.ErrCompacted):
		return raft.ErrCompacted
	case errors.Is(err, consensus.ErrUnavailable):
		return raft.ErrUnavailable
	}
	return err
}

// newEntries returns count entries whose fields point to storage of their own,
// in two allocations instead of four for each.
func newEntries(count int) []*pb.Entry {
	cells := make([]struct {
		entry       pb.Entry
		index, term uint64
		kind        pb.EntryType
	}, count)
	entries := make([]*pb.Entry, count)
	for i := range cells {
		c := &cells[i]
		c.entry.Index, c.entry.Term, c.entry.Type = &c.index, &c.term, &c.kind
		entries[i] = &c.entry
	}
	return entries
}

// setEntry fills in an entry from newEntries.
func setEntry(e *pb.Entry, r consensus.Record) {
	*e.Index, *e.Term, *e.Type, e.Data = uint64(r.Index), uint64(r.Term), pb.EntryType(r.Kind), r.Data
}

func toRecords(entries []*pb.Entry) []consensus.Record {
	records := make([]consensus.Record, len(entries))
	for i, e := range entries {
		records[i] = consensus.Record{
			Index: consensus.Index(e.GetIndex()),
			Term:  consensus.Term(e.GetTerm()),
			Kind:  consensus.Kind(e.GetType()),
			Data:  e.Data,
		}
	}
	return records
}

func toSnapshot(at consensus.Position) *pb.Snapshot {
	return &pb.Snapshot{Metadata: &pb.SnapshotMetadata{
		Index:     new(uint64(at.Index)),
		Term:      new(uint64(at.Term)),
		ConfState: toConfState(at.Configuration),
	}}
}

func toConfState(c consensus.Configuration) *pb.ConfState {
	state := &pb.ConfState{AutoLeave: new(false)}
	for _, id := range c.Voters {
		state.Voters = append(state.Voters, uint64(id))
	}
	for _, id := range c.Learners {
		state.Learners = append(state.Learners, uint64(id))
	}
	return state
}
