package machine

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/disk/undo"
)

var errClosed = errors.New("the state machine is closed")

// sharedBackend is a backend that stays open for as long as it is used. A snapshot
// can then replace it without waiting for a slow reader.
type sharedBackend struct {
	backend.Backend
	// users counts the views, the calls in progress and the machine itself.
	users atomic.Int64
	// idle is closed when the last user has gone.
	idle chan struct{}
}

func share(b backend.Backend) *sharedBackend {
	s := &sharedBackend{Backend: undo.Wrap(b), idle: make(chan struct{})}
	s.users.Store(1)
	return s
}

// acquire adds a user, unless the last one has gone.
func (s *sharedBackend) acquire() bool {
	for {
		users := s.users.Load()
		if users == 0 {
			return false
		}
		if s.users.CompareAndSwap(users, users+1) {
			return true
		}
	}
}

func (s *sharedBackend) release() {
	if s.users.Add(-1) == 0 {
		close(s.idle)
	}
}

// View returns a view that counts as a user until it is closed.
func (s *sharedBackend) View() (backend.View, error) {
	if !s.acquire() {
		return nil, errClosed
	}
	view, err := s.Backend.View()
	if err != nil {
		s.release()
		return nil, err
	}
	return &sharedView{View: view, of: s}, nil
}

// retire gives up the machine's own use, and closes the backend after the last
// user. If ctx ends first, the backend is only synced.
func (s *sharedBackend) retire(ctx context.Context) error {
	s.release()
	select {
	case <-s.idle:
		return s.Close()
	case <-ctx.Done():
		return s.Sync()
	}
}

type sharedView struct {
	backend.View
	of *sharedBackend
}

func (v *sharedView) Close() error {
	defer v.of.release()
	return v.View.Close()
}
