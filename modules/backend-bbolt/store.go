package bbolt

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/host"
)

const (
	// The active overlay is written out when it reaches writeOutSize, and at
	// every writeOutInterval. Larger groups rewrite fewer pages for each row, but
	// leave more of the Raft log to apply again after a crash.
	writeOutSize     = 4 << 20
	writeOutInterval = time.Second

	// maxOverlaySize is the size of the active overlay at which Commit waits.
	maxOverlaySize = 12 << 20
)

// store is an open backend.
type store struct {
	dir    string
	files  host.Files
	logger *slog.Logger
	pace   func()

	wake, stop chan struct{}
	background sync.WaitGroup

	// defragmenting is held while Defragment runs.
	defragmenting *semaphore.Weighted

	// disk is held while a file is written, and is taken before mu.
	disk    sync.Mutex
	rewrite *rewrite // the defragmentation under way
	copies  copyGuard

	// mu is never held during I/O.
	mu      sync.Mutex
	room    sync.Cond // signals an emptied active overlay, or a failure
	latest  *state
	failure error
}

func newStore(dir string, b *base, opts backend.Options) *store {
	s := &store{
		dir: dir, files: opts.Files, logger: opts.Logger, pace: func() {}, copies: newCopyGuard(dir, opts.Copies),
		wake: make(chan struct{}, 1), stop: make(chan struct{}), defragmenting: semaphore.NewWeighted(1),
		latest: newState(layers{active: newOverlay(), frozen: newOverlay(), base: b}),
	}
	s.room.L = &s.mu
	if opts.Pacer != nil {
		s.pace = opts.Pacer.Step
	}
	if !opts.ReadOnly {
		s.background.Go(s.writeInBackground)
		b.file.users.Add(1)
		s.background.Go(func() {
			if err := errors.Join(s.auditLeaves(b.file), b.file.release()); err != nil {
				_ = s.fail(err) // the next call reports it
			}
		})
	}
	return s
}

func (s *store) View() (backend.View, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.latest.share(), nil
}

func (s *store) Batch() (backend.Batch, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := cmp.Or(s.failure, s.latest.base.damage()); err != nil {
		return nil, err
	}
	b := &batch{store: s, layers: s.latest.pin()}
	b.origin, b.active = b.active.rows, b.active.fork()
	return b, nil
}

func (s *store) commit(b *batch) error {
	s.mu.Lock()
	for s.latest.active.size >= maxOverlaySize && s.failure == nil {
		s.room.Wait()
	}
	if s.failure != nil || len(b.writes) == 0 {
		defer s.mu.Unlock()
		return s.failure
	}
	next := s.latest.pin()
	if next.active.rows == b.origin {
		next.active = b.active
	} else {
		// The batch's overlay holds rows that have been frozen since.
		next.active = next.active.fork()
		for _, r := range b.writes {
			next.active.set(r)
		}
	}
	old := s.latest
	s.latest = newState(next)
	s.mu.Unlock()

	if next.active.size >= writeOutSize {
		select {
		case s.wake <- struct{}{}:
		default:
		}
	}
	return old.Close()
}

func (s *store) writeInBackground() {
	ticker := time.NewTicker(writeOutInterval)
	defer ticker.Stop()
	for {
		select {
		case <-s.stop:
			return
		case <-s.wake:
		case <-ticker.C:
		}
		if s.Sync() != nil {
			return
		}
	}
}

// auditLeaves checks f's leaves, until the store is closed.
func (s *store) auditLeaves(f *file) error {
	for {
		if done, err := f.auditor.checkSome(); done {
			return err
		}
		select {
		case <-s.stop:
			return nil
		default:
			s.pace()
		}
	}
}

// Sync writes out the active overlay.
func (s *store) Sync() error {
	s.disk.Lock()
	defer s.disk.Unlock()
	l, err := s.freeze()
	if err != nil || l.frozen.size == 0 {
		return err
	}
	rows := l.frozen.rows.Items()
	if err := l.base.file.write(rows); err != nil {
		return s.fail(err)
	}
	if err := s.rebase(l.base.file); err != nil {
		return s.fail(err)
	}
	if s.rewrite != nil {
		s.rewrite.follow(rows)
	}
	return nil
}

// freeze starts a new active overlay, if the present one holds anything. The
// caller holds s.disk, which keeps the returned base in use.
func (s *store) freeze() (layers, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if l := s.latest.layers; l.active.size > 0 && s.failure == nil {
		s.latest.move(layers{active: newOverlay(), frozen: l.active, base: l.base})
		s.room.Broadcast()
		select {
		case <-s.wake: // a pending signal refers to the overlay just frozen
		default:
		}
	}
	return s.latest.layers, s.failure
}

// rebase moves the latest state onto f, which holds all but the active overlay.
// The caller holds s.disk.
func (s *store) rebase(f *file) error {
	b, err := f.begin()
	if err != nil {
		return err
	}
	s.mu.Lock()
	old := s.latest.layers
	s.latest.move(layers{active: old.active, frozen: newOverlay(), base: b})
	s.mu.Unlock()
	return errors.Join(s.copies.replace(old.base, b), old.base.release())
}

// fail stops all writing, and returns the first failure.
func (s *store) fail(err error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failure == nil {
		s.failure = fmt.Errorf("the bbolt backend in %s failed: %w", s.dir, explain(err))
		s.logger.Error("storage failed", "error", s.failure)
		s.room.Broadcast()
	}
	return s.failure
}

func (s *store) Size() backend.Size {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.latest.base.size
}

func (s *store) Close() error {
	close(s.stop)
	s.background.Wait()
	return errors.Join(s.Sync(), s.copies.release(), s.latest.Close())
}
