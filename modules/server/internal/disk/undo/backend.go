package undo

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/disk/overlay"
)

const (
	// WholeBytes is the memory up to which a batch goes to the engine whole.
	WholeBytes = 32 << 20
	// partBytes is the size of each part of a batch above WholeBytes.
	partBytes = 1 << 20
)

var errUnfinished = errors.New("a large batch was left unfinished; the next start rolls it back")

// store is an engine whose batches may be of any size.
type store struct {
	backend.Backend
	// wholeBytes and partBytes are the constants above, except in tests.
	wholeBytes, partBytes int
	// spare is the last batch's list of keys, for the next to fill.
	spare []byte

	mu sync.RWMutex
	// before is not nil while the engine may hold a part of a batch.
	before *sharedView
}

// Wrap returns b with batches of any size. If a batch is discarded or fails after
// its first part, views stay as they were, and no further batch can begin.
func Wrap(b backend.Backend) backend.Backend {
	if _, unbounded := b.(*overlay.Backend); unbounded {
		return b
	}
	return &store{Backend: b, wholeBytes: WholeBytes, partBytes: partBytes}
}

func (s *store) View() (backend.View, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if s.before != nil {
		s.before.users.Add(1)
		return s.before, nil
	}
	return s.Backend.View()
}

func (s *store) Batch() (backend.Batch, error) {
	if s.before != nil { // only a batch sets it
		return nil, errUnfinished
	}
	open, err := s.Backend.Batch()
	if err != nil {
		return nil, err
	}
	return &batch{Batch: open, store: s, keys: s.spare[:0]}, nil
}

func (s *store) Close() error { return errors.Join(s.thaw(), s.Backend.Close()) }

// freeze keeps views at the present state until thaw, and returns that state.
func (s *store) freeze() (backend.Reader, error) {
	view, err := s.Backend.View()
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.before = &sharedView{View: view}
	s.before.users.Store(1)
	return view, nil
}

func (s *store) thaw() error {
	s.mu.Lock()
	before := s.before
	s.before = nil
	s.mu.Unlock()
	if before == nil {
		return nil
	}
	return before.Close()
}

// sharedView stays open until each of its users has closed it.
type sharedView struct {
	backend.View
	users atomic.Int64
}

func (v *sharedView) Close() error {
	if v.users.Add(-1) > 0 {
		return nil
	}
	return v.View.Close()
}
