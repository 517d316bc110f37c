package handover

import (
	"context"
	"errors"

	"github.com/rungkv/rung/modules/server/internal/state/move"
)

// ErrAbandoned says that the source was left alone, because clients have gone back there.
var ErrAbandoned = errors.New("`rungctl move abandon` has opened the source")

// CloseForGood closes and fences a source that was out of reach when the move ended.
var CloseForGood = []Step{
	{Name: "look at the source", Run: (*Attempt).checkNotAbandoned},
	// The fence stops writes at once, and the closing takes a moment.
	{Name: "fence the open source", Run: (*Attempt).fenceIfOpen},
	{Name: "close the source for good", Run: (*Attempt).seal},
	{Name: "fence the source for good", Run: (*Attempt).fenceForGood},
	{Name: "forget the key", Run: (*Attempt).forgetKey},
}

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
	return a.fenceForGood(ctx)
}

func (a *Attempt) seal(ctx context.Context) error { return a.Closer.Seal(ctx, a.Key, a.MayClose) }

func (a *Attempt) fenceForGood(ctx context.Context) error {
	return a.Source.Fence(ctx, uint64(move.FinalFence(a.ClusterID)))
}
