// Package retention decides how much of the Raft log to keep.
//
// The log is never cut past what the backend has made durable. Behind that
// point it keeps enough for a member that was briefly away, for one that is up but
// lags, and for one that is receiving a snapshot and will then need the entries
// that follow it.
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
	// maxBytes is the size at which other members stop holding the log.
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
	// SnapshotInTransit returns the lowest index of a snapshot that is in transit.
	SnapshotInTransit() (consensus.Index, bool)
}

// Policy cuts one member's log.
type Policy struct {
	Log   Log
	State State
	Peers Peers
	// Compact is the consensus node's.
	Compact func(ctx context.Context, through consensus.Index) error

	// After Every entries the log is cut to the last Keep.
	Every, Keep uint64

	Logger *slog.Logger
}

// Run cuts the log as it grows, until ctx ends.
func (p Policy) Run(ctx context.Context) {
	last := p.State.Position().Index
	// target is how far the log is to be cut, once no other member needs it.
	var target consensus.Index
	others := followers{Peers: p.Peers}
	for ctx.Err() == nil {
		due := last + consensus.Index(min(max(p.Every, 1), 1<<62))
		waiting, cancel := context.WithTimeout(ctx, sizeCheckInterval)
		counted := p.State.WaitApplied(waiting, due) == nil
		cancel()
		if counted || p.Log.Size() >= cutAtBytes {
			last = p.State.Position().Index
			target = p.cutPoint(last)
		}
		base := p.Log.Bounds().Base
		if target <= base {
			continue
		}
		through := min(target, max(others.slowest(ctx, base), p.Log.CutPoint(maxBytes)))
		if err := p.CutThrough(ctx, through); err != nil && ctx.Err() == nil {
			target = 0
			p.Logger.Warn("could not cut the Raft log", "error", err)
		}
	}
}

func (p Policy) cutPoint(applied consensus.Index) consensus.Index {
	through := applied - min(applied, consensus.Index(p.Keep))
	through = max(through, p.Log.CutPoint(keepBytes))
	if inTransit, ok := p.State.SnapshotInTransit(); ok {
		through = min(through, max(inTransit, p.Log.CutPoint(maxBytes)))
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
