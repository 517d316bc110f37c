package raftlog

import (
	"fmt"
	"sync"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/disk/copying"
)

const (
	// defaultTailSize bounds the synced records that stay in memory.
	defaultTailSize = 8 << 20

	// maxUnsynced bounds the records that wait for a Sync.
	maxUnsynced = 64 << 20
)

// state is what a log knows without reading its files.
type state struct {
	hard       consensus.HardState
	base, last consensus.Index
	baseTerm   consensus.Term
	terms      terms
	extents    extents
	tail       tail // empty, or ends at last
}

func (s *state) dropAfter(last consensus.Index) {
	s.last = last
	s.terms.dropAfter(last)
	s.extents.dropAfter(last)
	s.tail.dropAfter(last)
}

func (s *state) dropThrough(base consensus.Index, term consensus.Term) {
	s.base, s.baseTerm = base, term
	s.terms.dropThrough(base)
	s.extents.dropThrough(base)
	s.tail.dropThrough(base)
}

// Log is a [consensus.Log] in a directory.
type Log struct {
	dir   string
	opts  Options
	cache extentCache
	// files lists, syncs and deletes in dir.
	files   *copying.Watcher
	unwatch func()

	// disk is held while a group is written, and is taken before mu.
	disk    sync.Mutex
	active  *segment // nil if read-only or closed
	buffer  []byte
	scratch []consensus.Record
	// syncedFile is told of each group that is durable.
	syncedFile *syncedFile

	// mu is never held during I/O.
	mu sync.RWMutex
	state
	// The records through stored are in the extents, those from there through
	// taken are being written, and the tail holds all after stored.
	stored, taken consensus.Index
	waiting       int64  // the weight of the records after taken
	made, synced  uint64 // count writes
	rewrites      uint64 // counts truncations and resets
	refusal       error  // why writes fail, for good
}

var _ consensus.Log = (*Log)(nil)

// Bounds implements [consensus.Log].
func (l *Log) Bounds() consensus.Bounds {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return consensus.Bounds{Base: l.base, Last: l.last}
}

// Term implements [consensus.Log].
func (l *Log) Term(i consensus.Index) (consensus.Term, error) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	switch {
	case i < l.base:
		return 0, consensus.ErrCompacted
	case i > l.last:
		return 0, consensus.ErrUnavailable
	case i == l.base:
		return l.baseTerm, nil
	default:
		return l.terms.at(i), nil
	}
}

// HardState implements [consensus.Log].
func (l *Log) HardState() consensus.HardState {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.hard
}

// Size returns roughly how many bytes the records in the log take, and is cheap.
// The files are larger by at most the cut part of one segment and the zeros
// written ahead.
func (l *Log) Size() int64 {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.extents.bytes + l.waiting
}

// CutPoint returns the lowest index through which the log could be compacted to
// leave a [Log.Size] of about keep bytes. It lies in [Base, Last].
func (l *Log) CutPoint(keep int64) consensus.Index {
	l.mu.RLock()
	defer l.mu.RUnlock()
	through, size := l.base, l.extents.bytes+l.waiting
	for _, e := range l.extents.list {
		if size <= keep {
			break
		}
		through, size = e.last, size-(e.end-e.start)
	}
	return through
}

// SetHardState implements [consensus.Log].
func (l *Log) SetHardState(hard consensus.HardState) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.refusal == nil && hard != l.hard {
		l.hard = hard
		l.made++
	}
	return l.refusal
}

// Append implements [consensus.Log]. It keeps the records' data but not the
// slice. It waits for the disk only if 64 MiB are waiting for a Sync.
func (l *Log) Append(records []consensus.Record) error {
	full, err := l.append(records)
	if full {
		return l.Sync()
	}
	return err
}

func (l *Log) append(records []consensus.Record) (full bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.refusal != nil || len(records) == 0 {
		return false, l.refusal
	}
	first := records[0].Index
	if err := l.check(first, l.base+1, l.last+1); err != nil {
		return false, fmt.Errorf("append: %w", err)
	}
	for n, r := range records {
		if want := first + consensus.Index(n); r.Index != want {
			return false, fmt.Errorf("append: index %d follows index %d", r.Index, want-1)
		}
	}
	l.truncate(first - 1)
	for _, r := range records {
		l.terms.add(r)
	}
	l.tail.add(records)
	l.last += consensus.Index(len(records))
	l.waiting += weigh(records)
	l.made++
	return l.waiting > maxUnsynced, nil
}

// Truncate implements [consensus.Log].
func (l *Log) Truncate(last consensus.Index) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.refusal != nil {
		return l.refusal
	}
	if err := l.check(min(last, l.last), l.base, l.last); err != nil {
		return fmt.Errorf("truncate: %w", err)
	}
	l.truncate(last)
	return nil
}

func (l *Log) truncate(last consensus.Index) {
	if last >= l.last {
		return
	}
	l.dropAfter(last)
	l.stored, l.taken = min(l.stored, last), min(l.taken, last)
	l.waiting = weigh(l.tail.after(l.taken))
	l.rewrites++
	l.made++
}

// check refuses an index outside [lowest, highest].
func (l *Log) check(i, lowest, highest consensus.Index) error {
	var err error
	switch {
	case i < lowest:
		err = consensus.ErrCompacted
	case i > highest:
		err = consensus.ErrUnavailable
	default:
		return nil
	}
	return fmt.Errorf("index %d in a log of (%d, %d]: %w", i, l.base, l.last, err)
}
