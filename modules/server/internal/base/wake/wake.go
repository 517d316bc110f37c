// Package wake holds the two ways in which a background loop waits: for news,
// and for a time.
package wake

import (
	"context"
	"time"
)

// Signal tells one receiver to look again. Signals that it has not yet received
// count as one, so it must read the state after it wakes.
type Signal chan struct{}

// NewSignal returns a signal that is not raised.
func NewSignal() Signal { return make(Signal, 1) }

// Raise never blocks.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Sleep waits for d to pass or ctx to end, and returns ctx's error.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err()
}
