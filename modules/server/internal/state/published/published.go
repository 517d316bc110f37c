// Package published holds the replicated state that readers see: one immutable
// value, which one atomic store replaces after each commit. A reader that has seen
// any effect of a batch therefore finds all its effects, in every part, and a
// reader never sees a batch that did not commit.
//
// The one writer works on a pending value. Each part gives it a Writer, which reads
// what the open batch has done so far. Code that applies a command must read through
// that, for members end their batches at different entries.
package published

import (
	"sync/atomic"

	"github.com/rungkv/rung/modules/core/consensus"
)

// maxParts keeps a value to one allocation.
const maxParts = 8

type value struct {
	at    consensus.Position
	parts [maxParts]any
}

// State is the published value and the pending one. Its parts are added before it is
// shared. Position and the parts' Get and Watch may then be called from anywhere, and
// take no lock; the rest is the writer's.
type State struct {
	current atomic.Pointer[value]
	pending value
	// replaced has a function for each part, which hears of its former value.
	replaced []func(former any)
	inPlace  InPlace
}

// New returns a state without parts.
func New() *State {
	s := new(State)
	s.current.Store(new(value))
	return s
}

// Position returns the last entry of which readers see all the effects.
func (s *State) Position() consensus.Position { return s.current.Load().at }

// SetPosition sets the pending position.
func (s *State) SetPosition(at consensus.Position) { s.pending.at = at }

// InPlace is a part that is too large to copy for each batch, and so is read under a
// lock. It holds that lock across the atomic store, which makes the two one step.
type InPlace interface {
	// Merge takes the lock and makes the pending changes, if there are any.
	Merge() (locked bool)
	Unlock()
}

// SetInPlace names the one part that changes in place.
func (s *State) SetInPlace(part InPlace) { s.inPlace = part }

// Publish shows the pending value to readers, and then tells those who wait for a
// change. The batch must have committed.
func (s *State) Publish() {
	next := s.pending
	locked := s.inPlace != nil && s.inPlace.Merge()
	former := s.current.Swap(&next)
	if locked {
		s.inPlace.Unlock()
	}
	for i, replaced := range s.replaced {
		if former.parts[i] != next.parts[i] {
			replaced(former.parts[i])
		}
	}
}

// Part is one part's share of a [State]. A value that was set is not modified.
type Part[T any] struct {
	state *State
	slot  int
}

// Add gives a state another part. Unless it is nil, replaced is called with each
// published value as soon as readers see a later one.
func Add[T any](s *State, first *T, replaced func(former *T)) Part[T] {
	p := Part[T]{s, len(s.replaced)}
	s.replaced = append(s.replaced, func(former any) {
		if replaced != nil {
			replaced(former.(*T))
		}
	})
	p.show(first)
	return p
}

// Get returns the published value.
func (p Part[T]) Get() *T { return p.state.current.Load().parts[p.slot].(*T) }

// Pending returns the value that the open batch has reached.
func (p Part[T]) Pending() *T { return p.state.pending.parts[p.slot].(*T) }

// Set replaces the pending value.
func (p Part[T]) Set(v *T) { p.state.pending.parts[p.slot] = v }

// PublishAlone publishes a value that belongs to no batch. What a failed batch has
// left pending in the other parts stays unseen.
func (p Part[T]) PublishAlone(v *T) {
	former := p.Get()
	p.show(v)
	p.state.replaced[p.slot](former)
}

// show makes v both the pending and the published value.
func (p Part[T]) show(v *T) {
	p.Set(v)
	next := *p.state.current.Load()
	next.parts[p.slot] = v
	p.state.current.Store(&next)
}
