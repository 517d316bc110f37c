package wake

import "context"

// Watch returns a state, and a channel that is closed when there is a later one.
type Watch[State any] func() (State, <-chan struct{})

// Await waits for a state that meets a condition.
func (w Watch[State]) Await(ctx context.Context, holds func(State) bool) (State, error) {
	for {
		s, changed := w()
		if holds(s) {
			return s, ctx.Err()
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return s, ctx.Err()
		}
	}
}

// While returns a context that ends once the state no longer meets a condition.
func (w Watch[State]) While(ctx context.Context, holds func(State) bool) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer cancel()
		_, _ = w.Await(ctx, func(s State) bool { return !holds(s) }) // either way it is over
	}()
	return ctx, func() { cancel(); <-done }
}
