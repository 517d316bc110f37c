package bbolt

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/host"
)

// writeOutSize is the memory at which the batches are written out. A write-out copies
// each page that it touches, so scattered rows take many times that.
const writeOutSize = 8 << 20

// store is an open file, beneath the batches in memory.
type store struct {
	dir    string
	files  host.Files
	logger *slog.Logger
	pace   func()

	stop       chan struct{}
	background sync.WaitGroup

	// defragmenting is held while Defragment runs.
	defragmenting *semaphore.Weighted

	// disk is held while a file is written, and is taken before mu.
	disk    sync.Mutex
	rewrite *rewrite // the defragmentation under way
	copies  copyGuard

	// mu is never held during I/O.
	mu      sync.Mutex
	latest  *base
	failure error
}

func newStore(dir string, b *base, opts backend.Options) *store {
	s := &store{
		dir: dir, files: opts.Files, logger: opts.Logger, pace: func() {}, copies: newCopyGuard(dir, opts.Copies),
		stop: make(chan struct{}), defragmenting: semaphore.NewWeighted(1), latest: b,
	}
	if opts.Pacer != nil {
		s.pace = opts.Pacer.Step
	}
	if !opts.ReadOnly {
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

func (s *store) Err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return cmp.Or(s.failure, s.latest.damage())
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

// Load writes rows out, as one synced transaction.
func (s *store) Load(rows []backend.Row) error {
	s.disk.Lock()
	defer s.disk.Unlock()
	if err := s.Err(); err != nil {
		return err
	}
	f := s.latest.file // it changes only under s.disk
	if err := f.write(rows); err != nil {
		return s.fail(err)
	}
	if err := s.rebase(f); err != nil {
		return s.fail(err)
	}
	if s.rewrite != nil {
		s.rewrite.follow(rows)
	}
	return nil
}

// rebase makes f's present content the latest. The caller holds s.disk.
func (s *store) rebase(f *file) error {
	b, err := f.begin()
	if err != nil {
		return err
	}
	s.mu.Lock()
	old := s.latest
	s.latest = b
	s.mu.Unlock()
	return errors.Join(s.copies.replace(old, b), old.Close())
}

// fail stops all writing, and returns the first failure.
func (s *store) fail(err error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failure == nil {
		s.failure = fmt.Errorf("the bbolt backend in %s failed: %w", s.dir, explain(err))
		s.logger.Error("storage failed", "error", s.failure)
	}
	return s.failure
}

func (s *store) Size() backend.Size {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.latest.size
}

func (s *store) Close() error {
	close(s.stop)
	s.background.Wait()
	return errors.Join(s.failure, s.copies.release(), s.latest.Close())
}
