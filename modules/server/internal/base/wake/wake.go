// Package wake holds the ways in which a loop waits: for news, for a time, and for longer
// after each failure.
package wake

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v5"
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

// Backoff returns pauses that double from first to longest, without jitter.
func Backoff(first, longest time.Duration) *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{InitialInterval: first, Multiplier: 2, MaxInterval: longest}
}
