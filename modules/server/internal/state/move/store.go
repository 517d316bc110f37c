package move

import (
	"sync/atomic"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/format/tables"
)

// Store holds the current [State]. Load, Apply and Forget run one at a time; the
// rest is safe to call from anywhere, and takes no lock.
type Store struct{ current atomic.Pointer[published] }

type published struct {
	State
	superseded chan struct{}
}

// NewStore returns a store in the phase None.
func NewStore() *Store {
	s := new(Store)
	s.current.Store(&published{superseded: make(chan struct{})})
	return s
}

// Current returns the present state.
func (s *Store) Current() State { return s.current.Load().State }

// Watch returns the present state, and a channel that is closed when there is a
// later one. A state is published while its batch is still open.
func (s *Store) Watch() (State, <-chan struct{}) {
	p := s.current.Load()
	return p.State, p.superseded
}

func (s *Store) publish(state State) {
	close(s.current.Swap(&published{state, make(chan struct{})}).superseded)
}

// Load replaces the state with the stored one.
func (s *Store) Load(r backend.Reader) error {
	state, err := Read(r)
	if err == nil {
		s.publish(state)
	}
	return err
}

// Forget removes a finalized move. The state machine calls it in the entry of a
// downgrade, so that members agree before and after their migrations.
func (s *Store) Forget(b backend.Batch) error {
	if s.current.Load().Phase == None {
		return nil
	}
	s.publish(State{})
	return b.Delete(tables.Move, stateKey)
}

// ForgetSafeguards removes what a release that does not close its source cannot read.
// The state machine calls it in the entry of a downgrade.
func (s *Store) ForgetSafeguards(b backend.Batch) error {
	state := s.Current()
	if state.Safeguards == (Safeguards{}) {
		return nil
	}
	state.Safeguards = Safeguards{}
	return s.save(b, state)
}

// Detach gives up the trail of a stopped member that is to be a cluster of its own.
func (s *Store) Detach(b backend.Batch, reason string) error {
	next, err := s.Current().Detach(s.Current().Stamp, reason)
	if err != nil {
		return err
	}
	return s.save(b, next)
}

// save stores and publishes a state.
func (s *Store) save(b backend.Batch, state State) error {
	if err := write(b, state); err != nil {
		return err
	}
	s.publish(state)
	return nil
}
