package wake

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
)

// counter is a state that a test raises.
type counter struct {
	mu      sync.Mutex
	n       int
	changed chan struct{}
}

func newCounter() (*counter, Watch[int]) {
	c := &counter{changed: make(chan struct{})}
	return c, func() (int, <-chan struct{}) {
		c.mu.Lock()
		defer c.mu.Unlock()
		return c.n, c.changed
	}
}

// raise returns once every waiter has seen the new state.
func (c *counter) raise() {
	c.mu.Lock()
	close(c.changed)
	c.n, c.changed = c.n+1, make(chan struct{})
	c.mu.Unlock()
	synctest.Wait()
}

func TestAwaitReturnsTheFirstStateThatHolds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, w := newCounter()
		go func() { c.raise(); c.raise() }()
		if n, err := w.Await(t.Context(), func(n int) bool { return n >= 2 }); n != 2 || err != nil {
			t.Fatalf("Await = %d, %v", n, err)
		}
	})
}

// A loop around Await would otherwise never end.
func TestAwaitReportsAnEndedContextWhateverTheState(t *testing.T) {
	_, w := newCounter()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	for _, holds := range []bool{false, true} {
		if _, err := w.Await(ctx, func(int) bool { return holds }); !errors.Is(err, context.Canceled) {
			t.Errorf("with a condition that is %t: %v", holds, err)
		}
	}
}

func TestWhileEndsWithItsCondition(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, w := newCounter()
		ctx, cancel := w.While(t.Context(), func(n int) bool { return n < 2 })
		defer cancel()
		if c.raise(); ctx.Err() != nil {
			t.Fatal("it ended while the condition held")
		}
		if c.raise(); ctx.Err() == nil {
			t.Fatal("it outlasts the condition")
		}
	})
}

func TestWhileCanBeCancelledTwice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, w := newCounter()
		ctx, cancel := w.While(context.Background(), func(int) bool { return true })
		cancel()
		if cancel(); ctx.Err() == nil {
			t.Fatal("it goes on")
		}
	})
}
