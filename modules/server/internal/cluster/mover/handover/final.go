package handover

import (
	"context"
	"errors"
	"slices"

	"github.com/rungkv/rung/modules/server/internal/state/move"
)

// ErrAbandoned says that the source was left alone, because clients have gone back there.
var ErrAbandoned = errors.New("`rungctl move abandon` has opened the source")

// Seal closes and fences the source of a move that ends. The key has to be kept until
// the end of the move is in the log.
var Seal = []Step{
	{Name: "close the source for good", Run: (*Attempt).seal},
	{Name: "fence the source for good", Run: (*Attempt).FenceForGood},
}

// CloseForGood seals a source that was out of reach when the move ended.
var CloseForGood = slices.Concat([]Step{
	{Name: "look at the source", Run: (*Attempt).checkNotAbandoned},
	// The fence stops writes at once, and the closing takes a moment.
	{Name: "fence the open source", Run: (*Attempt).fenceIfOpen},
}, Seal, []Step{
	{Name: "forget the key", Run: (*Attempt).forgetKey},
})

func (a *Attempt) checkNotAbandoned(ctx context.Context) error {
	abandoned, err := a.Closer.Abandoned(ctx)
	if abandoned {
		return ErrAbandoned
	}
	return err
}

// fenceIfOpen spares a source whose closing may be another move's.
func (a *Attempt) fenceIfOpen(ctx context.Context) error {
	if begun, err := a.Closer.Begun(ctx); err != nil || begun {
		return err
	}
	return a.FenceForGood(ctx)
}

// seal has nothing to do for a cluster that took over without closing its source.
func (a *Attempt) seal(ctx context.Context) error {
	if a.Key == "" {
		return nil
	}
	return a.Closer.Seal(ctx, a.Key, a.MayClose)
}

// FenceForGood raises the final fence, which the end of an attempt does not lift.
func (a *Attempt) FenceForGood(ctx context.Context) error {
	return a.Source.Fence(ctx, uint64(move.FinalFence(a.ClusterID)))
}
