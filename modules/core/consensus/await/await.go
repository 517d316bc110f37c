// Package await lets the calls of a consensus node wait for the node's state to
// change. Unlike with [sync.Cond], a wait ends with its context.
package await

import (
	"context"
	"errors"
)

// ErrNotYet is what an attempt returns to be repeated after the next change.
var ErrNotYet = errors.New("await: not yet")

// Condition wakes the calls that wait for some state, and is guarded by that
// state's lock. The zero value is ready for use.
type Condition struct {
	// changed is nil while nothing waits.
	changed chan struct{}
}

// Until repeats attempt after each Broadcast, until it returns something other
// than [ErrNotYet] or ctx ends. Each attempt is passed to locked, which runs it
// under the lock, or returns an error of its own.
func (c *Condition) Until(ctx context.Context, locked func(func() error) error, attempt func() error) error {
	var changed chan struct{}
	attemptAndSubscribe := func() error {
		err := attempt()
		if errors.Is(err, ErrNotYet) {
			if c.changed == nil {
				c.changed = make(chan struct{})
			}
			changed = c.changed
		}
		return err
	}
	for {
		if err := locked(attemptAndSubscribe); !errors.Is(err, ErrNotYet) {
			return err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Broadcast makes every waiting call repeat its attempt. The caller holds the lock.
func (c *Condition) Broadcast() {
	if c.changed != nil {
		close(c.changed)
		c.changed = nil
	}
}

// Wake tells a worker that it has work, without blocking. The worker's channel
// has room for one signal, so calls made while it is busy count as one.
func Wake(worker chan<- struct{}) {
	select {
	case worker <- struct{}{}:
	default:
	}
}
