package await_test

import (
	"context"
	"errors"
	"testing"

	"github.com/rungkv/rung/modules/core/consensus/await"
)

// A node may change its state after an attempt and before it unlocks.
func TestABroadcastBeforeTheUnlockIsNotLost(t *testing.T) {
	var c await.Condition
	attempts := 0
	err := c.Until(t.Context(), func(attempt func() error) error {
		defer c.Broadcast()
		return attempt()
	}, func() error {
		if attempts++; attempts < 3 {
			return await.ErrNotYet
		}
		return nil
	})
	if err != nil || attempts != 3 {
		t.Errorf("got %v after %d attempts, want nil after 3", err, attempts)
	}
}

func TestAWaitEndsWithItsContext(t *testing.T) {
	var c await.Condition
	ctx, cancel := context.WithCancel(t.Context())
	err := c.Until(ctx, func(attempt func() error) error { return attempt() }, func() error {
		cancel()
		return await.ErrNotYet
	})
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
