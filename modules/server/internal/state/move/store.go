package move

import (
	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/format/tables"
	"github.com/rungkv/rung/modules/server/internal/state/published"
)

// Store holds the published [State]. It is safe to call from anywhere, and takes no lock.
type Store struct{ state published.Watched[State] }

// NewStore adds a store in the phase None to a state.
func NewStore(in *published.State) *Store { return &Store{published.AddWatched(in, State{})} }

// Current returns the present state.
func (s *Store) Current() State { return s.state.Get() }

// Watch returns the present state, and a channel that is closed when there is a
// later one.
func (s *Store) Watch() (State, <-chan struct{}) { return s.state.Watch() }

// Holds is [State.Holds] of the present state.
func (s *Store) Holds() (revision int64, held bool) { return s.Current().Holds() }

// Writer reads and changes the pending state.
type Writer Store

// Writer is for the one goroutine that applies.
func (s *Store) Writer() *Writer { return (*Writer)(s) }

// Current returns the state that the commands so far have reached.
func (s *Writer) Current() State { return s.state.Pending() }

// Holds is [State.Holds] of that state.
func (s *Writer) Holds() (revision int64, held bool) { return s.Current().Holds() }

// Load replaces the state with the stored one.
func (s *Writer) Load(r backend.Reader) error {
	state, err := Read(r)
	if err == nil {
		s.state.Set(state)
	}
	return err
}

// Forget removes a finalized move. The state machine calls it in the entry of a
// downgrade, so that members agree before and after their migrations.
func (s *Writer) Forget(b backend.Batch) error {
	if s.Current().Phase == None {
		return nil
	}
	s.state.Set(State{})
	return b.Delete(tables.Move, stateKey)
}

// ForgetSafeguards removes what a release that does not close its source cannot read.
// The state machine calls it in the entry of a downgrade.
func (s *Writer) ForgetSafeguards(b backend.Batch) error {
	state := s.Current()
	if err := forgetRuns(b); err != nil || state.Safeguards == (Safeguards{}) {
		return err
	}
	state.Safeguards = Safeguards{}
	return s.save(b, state)
}

// Detach gives up the trail of a stopped member that is to be a cluster of its own.
func (s *Writer) Detach(b backend.Batch, reason string) error {
	next, err := s.Current().Detach(s.Current().Stamp, reason)
	if err != nil {
		return err
	}
	return s.save(b, next)
}

// save writes a state, in the batch and in memory.
func (s *Writer) save(b backend.Batch, state State) error {
	if err := write(b, state); err != nil {
		return err
	}
	s.state.Set(state)
	return nil
}
