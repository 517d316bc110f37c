package pebble

import (
	"bytes"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"

	"github.com/rungkv/rung/modules/core/backend"
)

// emptyRange is a range of Pebble's keys, without its end, that holds no row in
// any view that has the given number of commits or more.
type emptyRange struct {
	start, end []byte
	commits    uint64
}

func (r *emptyRange) contains(key []byte) bool {
	return r != nil && bytes.Compare(r.start, key) <= 0 && bytes.Compare(key, r.end) < 0
}

// emptyRanges lets cursors seek past one range of deleted rows while it is being
// compacted, which takes seconds if the range is large.
type emptyRanges struct {
	// known is nil, or is watched.
	known atomic.Pointer[emptyRange]

	// mu is held for the whole of each commit.
	mu sync.Mutex
	// watched is forgotten before a batch that puts a row into it commits.
	watched *emptyRange
}

// inView returns the range that is empty in a view, or nil. The view must already
// exist: it then lacks any row whose commit has yet to clear the range.
func (e *emptyRanges) inView(commits uint64) *emptyRange {
	if r := e.known.Load(); r != nil && r.commits <= commits {
		return r
	}
	return nil
}

// watch replaces the watched range, with nil to forget it.
func (e *emptyRanges) watch(r *emptyRange) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.watched = r
	e.known.Store(nil)
}

// beforeCommit forgets a range that rows are put into. The caller holds mu.
func (e *emptyRanges) beforeCommit(rows []backend.Row) {
	var key []byte
	for i := 0; i < len(rows) && e.watched != nil; i++ {
		if key = rowKey(key[:0], rows[i].Table, rows[i].Key); !rows[i].Deleted && e.watched.contains(key) {
			e.watched = nil
			e.known.Store(nil)
		}
	}
}

// findEmpty makes the part of a range before its first row known as empty, unless
// a row is put into the range meanwhile.
func (s *store) findEmpty(start, end []byte) error {
	candidate := &emptyRange{start: start, end: end}
	s.empty.watch(candidate)
	it, err := s.db.NewIter(&pebble.IterOptions{LowerBound: start, UpperBound: end})
	if err != nil {
		return err
	}
	if it.First() {
		end = bytes.Clone(it.Key())
	}
	if err := errors.Join(it.Error(), it.Close()); err != nil {
		return err
	}

	s.empty.mu.Lock()
	defer s.empty.mu.Unlock()
	if s.empty.watched == candidate {
		// An earlier view may still hold rows that have been deleted since.
		s.empty.watched = &emptyRange{start: start, end: end, commits: s.commits.Load()}
		s.empty.known.Store(s.empty.watched)
	}
	return nil
}
