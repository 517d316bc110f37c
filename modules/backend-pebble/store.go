package pebble

import (
	"cmp"
	"context"
	"errors"
	"math"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
	"golang.org/x/sync/semaphore"

	"github.com/rungkv/rung/modules/core/backend"
)

// store is an open database, beneath the batches in memory.
type store struct {
	db      *pebble.DB
	dir     string
	options *pebble.Options
	files   stoppableFS
	health  *health
	room    room
	pace    *compactionPace
	// ingested counts the files that loads have written.
	ingested uint64

	deleted deletedRanges
	empty   emptyRanges
	// compacted has a value when a compaction has ended.
	compacted chan struct{}
	// stopBackground ends the store's goroutines, and waits for them.
	stopBackground func()
	// defragmenting is held while Defragment runs.
	defragmenting *semaphore.Weighted

	// commits rises before and after each commit, so it is odd during one.
	commits atomic.Uint64

	mu     sync.Mutex
	latest *state // the last state that was viewed, if no commit has begun since
}

func (s *store) View() (backend.View, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.latest != nil {
		return s.latest.share(), nil
	}
	commits := s.commits.Load()
	root, err := s.db.NewIter(nil)
	if err != nil {
		return nil, err
	}
	st := &state{store: s, commits: commits, root: root}
	if commits%2 == 0 {
		s.latest = st.share()
	}
	return st.share(), nil
}

// outdateLatest counts the start of a commit, so that later views get a new state.
func (s *store) outdateLatest() error {
	s.mu.Lock()
	s.commits.Add(1)
	old := s.latest
	s.latest = nil
	s.mu.Unlock()
	if old == nil {
		return nil
	}
	return old.Close()
}

// refresh moves the views of the latest state onto the present memtables and
// files. Such a view is always held, and would keep replaced ones alive.
func (s *store) refresh() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.latest == nil {
		return nil
	}
	root, err := s.db.NewIter(nil)
	if err != nil {
		return err
	}
	return s.latest.swap(root)
}

// refreshAfterCompactions runs until ctx ends or the storage fails.
func (s *store) refreshAfterCompactions(ctx context.Context) {
	for {
		select {
		case <-s.compacted:
		case <-ctx.Done():
			return
		}
		s.db.Metrics() // it waits until the compaction shows
		if err := s.refresh(); err != nil {
			s.health.fail(err)
			return
		}
	}
}

func (s *store) Size() backend.Size {
	if err := s.refresh(); err != nil {
		s.health.fail(err)
	}
	m := s.db.Metrics()
	// Obsolete files are already queued for deletion; zombies wait for a view.
	allocated := int64(m.DiskSpaceUsage() - m.Table.Local.ObsoleteSize)
	deleted := min(m.Table.Garbage.PointDeletionsBytesEstimate, m.Table.Local.LiveSize)
	waste := int64(deleted+m.Table.Local.ZombieSize) + m.Compact.InProgressBytes
	return backend.Size{Allocated: allocated, InUse: allocated - waste}
}

func (s *store) Defragment(ctx context.Context) error {
	if err := s.defragmenting.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.defragmenting.Release(1)
	return s.compact(ctx, []byte{0}, tableEnd(nil, math.MaxUint8))
}

// compact drops the deleted and replaced rows from start through end.
func (s *store) compact(ctx context.Context, start, end []byte) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		// Pebble would repeat a failed compaction for ever.
		select {
		case <-s.health.failed:
			cancel()
		case <-ctx.Done():
		}
	}()
	// In parallel mode Pebble takes the files in independent runs, between which
	// the compactions that new writes need have their turn. Those come first, so
	// this waits for as long as they keep the disk busy.
	err := s.db.Compact(ctx, start, end, true)
	if err := cmp.Or(s.health.err(), err); err != nil {
		return err
	}
	return s.refresh()
}

func (s *store) Close() error {
	s.stopBackground()
	s.files.stopped.Store(true)
	return errors.Join(s.health.err(), s.outdateLatest(), s.db.Close())
}
