package consensus

import (
	"errors"
	"fmt"
)

var (
	// ErrCompacted means that an index lies in the part of the log that was cut.
	ErrCompacted = errors.New("consensus: index was compacted")

	// ErrUnavailable means that an index lies past the end of the log.
	ErrUnavailable = errors.New("consensus: index is past the end of the log")
)

// Kind says what a record's data is. Every value but [KindCommand] is the
// plug-in's to define.
type Kind uint8

// KindCommand marks a record whose data is exactly a proposed command, or
// empty. Offline tools read these without the plug-in.
const KindCommand Kind = 0

// Record is an entry as the log stores it. Its data is shared and never
// modified.
type Record struct {
	Index Index
	Term  Term
	Kind  Kind
	Data  []byte
}

// HardState is what a node must remember besides its entries.
type HardState struct {
	Term Term
	// Vote is the member last voted for, and VoteTerm the term of that vote.
	Vote     ID
	VoteTerm Term
	// Commit is a lower bound on the commit index; zero is always correct.
	Commit Index
}

// Bounds says which records a log holds: those in (Base, Last].
type Bounds struct {
	Base, Last Index
}

// Log is a member's durable Raft log. It is safe for concurrent use, and
// reads never wait for Sync. Writes are visible at once, and reach the disk in
// the order in which they were made. An error from a write is fatal.
type Log interface {
	Bounds() Bounds

	// Term returns the term of an index in [Base, Last], from memory.
	Term(i Index) (Term, error)

	// Records returns the records in [from, to), stopping early once their
	// data exceeds maxBytes, but never before the first. Recent records come
	// from memory.
	Records(from, to Index, maxBytes int) ([]Record, error)

	// Append adds consecutive records that start in (Base, Last+1], replacing
	// every record from the first one's index on.
	Append(records []Record) error

	// Truncate drops the records after last, which is at least Base.
	Truncate(last Index) error

	HardState() HardState
	SetHardState(HardState) error

	// Sync returns once every earlier write is durable.
	Sync() error

	// Compact durably moves Base up to through, which is at most Last. A lower
	// index does nothing.
	Compact(through Index) error

	// Reset durably drops every record and sets Base and Last to index, whose
	// term is given. It keeps the hard state.
	Reset(index Index, term Term) error
}

// Align makes log continue from a state machine's position. A log that does
// not hold the position is new, or was overtaken by a snapshot, and is reset.
func Align(log Log, at Position) error {
	term, err := log.Term(at.Index)
	switch {
	case errors.Is(err, ErrCompacted):
		return fmt.Errorf("the state is at index %d but the log starts after %d: %w", at.Index, log.Bounds().Base, err)
	case errors.Is(err, ErrUnavailable), err == nil && term != at.Term:
		err = log.Reset(at.Index, at.Term)
	}
	if err != nil {
		return err
	}
	hard := log.HardState()
	if hard.Term >= at.Term {
		return nil
	}
	hard.Term = at.Term
	if err := log.SetHardState(hard); err != nil {
		return err
	}
	return log.Sync()
}
