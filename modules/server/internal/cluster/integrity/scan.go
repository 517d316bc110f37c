package integrity

import (
	"context"
	"time"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

const (
	// scanBytesPerSecond bounds the rate of a scan that is not urgent.
	scanBytesPerSecond = 8 << 20
	// pieceTimeout is how long a scan waits for a member. One that has missed a
	// member is done again once that member answers.
	pieceTimeout = 5 * time.Second
	// A cursor only moves forward, so a scan goes back in windows of revisions, each
	// wider than the last. A few of them cross any gap in the revisions.
	firstWindow, windowGrowth = 1024, 8
)

// scan is an order to compare the whole history.
type scan struct {
	// urgent says that a difference is expected, so the scan takes no rests.
	urgent bool
	// since, unless it is zero, is where the first window begins.
	since int64
}

// order puts s in the place of a scan that has not begun, unless that is urgent.
// It has one caller.
func order(scans chan scan, s scan) {
	select {
	case waiting := <-scans:
		if waiting.urgent {
			s = waiting
		}
	default:
	}
	scans <- s
}

func (c *Checker) runScans(ctx context.Context, scans chan scan) {
	for tick := time.Tick(c.Interval); ; {
		var s scan
		select {
		case s = <-scans:
		case <-tick:
		case <-ctx.Done():
			return
		}
		// A later order starts again from the newest history.
		c.scan(ctx, s, func() bool {
			return ctx.Err() == nil && c.IsLeader() && len(c.State.Members.Current().Members) > 1 && (s.urgent || len(scans) == 0)
		})
	}
}

// scan compares pieces for as long as goOn allows.
func (c *Checker) scan(ctx context.Context, s scan, goOn func() bool) {
	missed := map[consensus.ID]bool{}
	defer func() {
		for member := range missed {
			c.missed.Store(member, true)
		}
	}()
	newest, bytes := c.State.Keys.Revision(), int64(0)
	width := int64(firstWindow)
	if s.since != 0 {
		width = max(newest-s.since, 1)
	}
	for through := newest; through > 0; through, width = through-width, min(width, newest/windowGrowth+1)*windowGrowth {
		for from := (mvcc.Place{Revision: max(through-width+1, 0)}); from.Revision <= through; {
			if !goOn() {
				return
			}
			piece, compared := c.comparePiece(ctx, from, through, missed)
			rest := digestInterval / 10
			if compared {
				from, bytes = piece.Next, bytes+piece.Bytes
				rest = time.Duration(piece.Bytes) * time.Second / scanBytesPerSecond
			}
			if !compared || !s.urgent {
				_ = wake.Sleep(ctx, rest) // goOn sees the end of ctx
			}
		}
	}
	c.Logger.Debug("compared the stored history with the other members'", "revision", newest, "bytes", bytes, "members-missed", len(missed))
}

// comparePiece returns this member's piece, unless it must be asked for again.
func (c *Checker) comparePiece(ctx context.Context, from mvcc.Place, through int64, missed map[consensus.ID]bool) (_ mvcc.Piece, compared bool) {
	// Rows that a compaction has yet to remove are slow to pass over.
	if compacted := c.State.Keys.CompactRevision(); from.Revision < compacted && c.State.Keys.AwaitCompaction(ctx, compacted) != nil {
		return mvcc.Piece{}, false
	}
	var all answers
	c.judge(ctx, tieRounds, func() votes {
		all = c.askPieces(ctx, from, through, pieceTimeout)
		return all.pieces()
	})
	own := all[c.Self].Piece
	if own == nil {
		return mvcc.Piece{}, false
	}
	for _, member := range c.State.Members.Current().Members {
		switch a, answered := all[member.ID]; {
		case c.named(member.ID):
		case !answered:
			missed[member.ID] = true
		case a.Piece != nil && a.Piece.CompactRevision != own.CompactRevision:
			return mvcc.Piece{}, false
		}
	}
	return *own, true
}

func (c *Checker) askPieces(ctx context.Context, from mvcc.Place, through int64, timeout time.Duration) answers {
	return c.ask(ctx, question{From: from, Through: through}, timeout)
}

// pieces returns the votes of the most members that answered between the same two
// compactions.
func (all answers) pieces() (most votes) {
	byCompaction := map[int64]votes{}
	for member, a := range all {
		if a.Piece == nil {
			continue
		}
		cast := byCompaction[a.Piece.CompactRevision]
		if cast == nil {
			cast = votes{}
			byCompaction[a.Piece.CompactRevision] = cast
		}
		if cast[member] = *a.Piece; len(cast) > len(most) {
			most = cast
		}
	}
	return most
}
