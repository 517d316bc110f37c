package bbolt

import (
	"sync"
	"sync/atomic"

	"github.com/rungkv/rung/modules/core/backend"
)

// state is what the views taken between two commits share.
//
// Its content never changes, but the latest state follows that content as it
// moves into the file, or into a new file. So the view that an idle server holds
// keeps no overlay and no replaced file alive.
type state struct {
	users atomic.Int32

	mu sync.RWMutex // changing layers also takes the store's mutex
	layers
}

// newState takes over the caller's reference to l.base. The caller holds the
// only reference to the result.
func newState(l layers) *state { return (&state{layers: l}).share() }

func (s *state) share() *state {
	s.users.Add(1)
	return s
}

func (s *state) Close() error {
	if s.users.Add(-1) > 0 {
		return nil
	}
	return s.base.release()
}

// move switches to layers of equal content.
func (s *state) move(to layers) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.layers = to
}

// pin returns the present layers. The caller releases their base.
func (s *state) pin() layers {
	s.mu.RLock()
	defer s.mu.RUnlock()
	s.base.share()
	return s.layers
}

func (s *state) Get(t backend.Table, key []byte) ([]byte, bool, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.get(&row{table: t, key: key})
}

func (s *state) Cursor(t backend.Table, lower, upper []byte) backend.Cursor {
	return newCursor(s.pin(), t, lower, upper)
}
