package published

// Watched is a [Part] whose readers can wait for its next value.
type Watched[T any] struct{ part Part[watched[T]] }

type watched[T any] struct {
	value      T
	superseded chan struct{}
}

// AddWatched gives a state another part.
func AddWatched[T any](s *State, first T) Watched[T] {
	return Watched[T]{Add(s, &watched[T]{first, make(chan struct{})}, func(former *watched[T]) { close(former.superseded) })}
}

// Get returns the published value.
func (w Watched[T]) Get() T { return w.part.Get().value }

// Watch returns the published value, and a channel that is closed once readers see a
// later one. A value that its own batch replaced is never seen.
func (w Watched[T]) Watch() (T, <-chan struct{}) {
	now := w.part.Get()
	return now.value, now.superseded
}

// Pending returns the value that the open batch has reached.
func (w Watched[T]) Pending() T { return w.part.Pending().value }

// Set replaces the pending value.
func (w Watched[T]) Set(v T) { w.part.Set(&watched[T]{v, make(chan struct{})}) }
