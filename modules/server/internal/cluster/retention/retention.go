// Package retention decides how much of the Raft log to keep.
//
// The log is never cut past what the backend has made durable. Behind that
// point it keeps enough for a member that was briefly away, and for one that is
// receiving a snapshot and will then need the entries that follow it.
package retention

import (
	"context"
	"log/slog"
	"time"

	"github.com/rungkv/rung/modules/core/consensus"
)

const (
	// One entry holds many commands, so size is limited as well as count: a log
	// of cutAtBytes is cut to keepBytes.
	cutAtBytes = 128 << 20
	keepBytes  = 64 << 20
	// maxBytes is the size at which a snapshot in transit stops holding the log.
	maxBytes = 4 << 30

	sizeCheckInterval = 250 * time.Millisecond
)

// Log is the part of the Raft log that tells its extent.
type Log interface {
	Bounds() consensus.Bounds
	Size() int64
	CutPoint(keep int64) consensus.Index
}

// State is the local state machine.
type State interface {
	Position() consensus.Position
	WaitApplied(context.Context, consensus.Index) error
	// Sync returns a position that is durable.
	Sync() (consensus.Position, error)
	// Shipping returns the lowest index of a snapshot that is in transit.
	Shipping() (consensus.Index, bool)
}

// Policy cuts one member's log.
type Policy struct {
	Log   Log
	State State
	// Compact is the consensus node's.
	Compact func(ctx context.Context, through consensus.Index) error

	// After Every entries the log is cut to the last Keep.
	Every, Keep uint64

	Logger *slog.Logger
}

// Run cuts the log as it grows, until ctx ends.
func (p Policy) Run(ctx context.Context) {
	last := p.State.Position().Index
	for ctx.Err() == nil {
		due := last + consensus.Index(min(max(p.Every, 1), 1<<62))
		waiting, cancel := context.WithTimeout(ctx, sizeCheckInterval)
		counted := p.State.WaitApplied(waiting, due) == nil
		cancel()
		if !counted && p.Log.Size() < cutAtBytes {
			continue
		}
		last = p.State.Position().Index
		if err := p.CutThrough(ctx, p.cutPoint(last)); err != nil && ctx.Err() == nil {
			p.Logger.Warn("could not cut the Raft log", "error", err)
		}
	}
}

func (p Policy) cutPoint(applied consensus.Index) consensus.Index {
	through := applied - min(applied, consensus.Index(p.Keep))
	through = max(through, p.Log.CutPoint(keepBytes))
	if shipping, ok := p.State.Shipping(); ok {
		through = min(through, max(shipping, p.Log.CutPoint(maxBytes)))
	}
	return min(through, applied)
}

// CutThrough makes the state durable and cuts the log through an applied index.
func (p Policy) CutThrough(ctx context.Context, through consensus.Index) error {
	if through <= p.Log.Bounds().Base {
		return nil
	}
	durable, err := p.State.Sync()
	if err != nil {
		return err
	}
	through = min(through, durable.Index)
	if err := p.Compact(ctx, through); err != nil {
		return err
	}
	p.Logger.Info("compacted Raft logs", "compact-index", uint64(through))
	return nil
}
