package integrity

import (
	"context"
	"time"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/state/move"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

const (
	// scanBytesPerSecond bounds the rate of a scan that is not urgent.
	scanBytesPerSecond = 8 << 20
	// pieceTimeout is how long a scan waits for a member. One that has missed a
	// member is done again once that member answers.
	pieceTimeout = 5 * time.Second
	retryPause   = 100 * time.Millisecond
	// A cursor only moves forward, so a scan goes back in windows of revisions, each
	// wider than the last. A few of them cross any gap in the revisions.
	firstWindow, windowGrowth = 1024, 8
)

// scan is an order to compare the whole store.
type scan struct {
	// urgent says that a difference is expected, so the scan takes no rests.
	urgent bool
	// since, unless it is zero, is where the first window begins.
	since int64
}

// order puts s in the place of a scan that has not begun, unless that is urgent. Only one
// goroutine calls it, so the send never blocks.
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
		run := &scanner{Checker: c, scan: s, later: scans, loads: c.State.Keys.Loads(), lacked: map[consensus.ID]bool{}}
		if run.history(ctx) && run.keys(ctx) {
			c.Logger.Debug("compared the stored history and keys with the other members'", "bytes", run.bytes, "members-missed", len(run.lacked))
		}
		for member := range run.lacked {
			c.missed.Store(member, true)
		}
	}
}

// scanner carries out one scan.
type scanner struct {
	*Checker
	scan
	// later holds the next order, which starts again from the newest history.
	later chan scan
	// loads names the history whose revisions the scan is going through.
	loads  uint64
	lacked map[consensus.ID]bool
	bytes  int64
}

func (s *scanner) goesOn(ctx context.Context) bool {
	return ctx.Err() == nil && s.IsLeader() && len(s.State.Members.Current().Members) > 1 && !s.outdated() && (s.urgent || len(s.later) == 0)
}

// outdated reports whether the history has been replaced, or a move is replacing it.
// Members may then differ in the scan's revisions. The new history gets its own scan.
func (s *scanner) outdated() bool {
	return s.State.Keys.Loads() != s.loads || s.State.Move.Current().Phase == move.Seeding
}

// history compares the stored history, newest first, and reports whether it reached the
// oldest row.
func (s *scanner) history(ctx context.Context) bool {
	through, width := s.State.Keys.Revision(), int64(firstWindow)
	if s.since != 0 {
		width = max(through-s.since, 1)
	}
	for through > 0 {
		for from := (mvcc.Place{Revision: max(through-width+1, 0)}); from.Revision <= through; {
			if !s.goesOn(ctx) {
				return false
			}
			if !s.awaitCompaction(ctx, from.Revision) {
				continue
			}
			if own, compared := s.compare(ctx, question{From: from, Through: through}); compared {
				from = own.Piece.Next
			}
		}
		through -= width
		width = min(width, through/windowGrowth+1) * windowGrowth
	}
	return true
}

// awaitCompaction reports whether the compacted rows from a revision on are gone, as
// they are slow to pass over, or are kept for the backup. Its wait is bounded: a move may drop the compaction.
func (s *scanner) awaitCompaction(ctx context.Context, from int64) bool {
	compacted := s.State.Keys.CompactRevision()
	if from >= compacted || s.State.Keys.RemovalDelayed() {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, pieceTimeout)
	defer cancel()
	return s.State.Keys.AwaitCompaction(ctx, compacted) == nil
}

// keys compares the index of the keys, and reports whether it reached the last key.
func (s *scanner) keys(ctx context.Context) bool {
	for from := []byte(nil); s.goesOn(ctx); {
		own, compared := s.compare(ctx, question{Key: from, KeysAt: s.State.Keys.Revision()})
		if !compared || own.Piece.CompactRevision != 0 {
			continue
		}
		if from = own.nextKey; from == nil {
			return true
		}
	}
	return false
}

// compare judges one piece, rests, and returns this member's answer. A piece that
// was not compared must be asked for again.
func (s *scanner) compare(ctx context.Context, q question) (own answer, compared bool) {
	var all answers
	s.judge(ctx, tieRounds, func() votes {
		if s.outdated() {
			return nil
		}
		all = s.ask(ctx, q, pieceTimeout)
		return all.pieces()
	})
	own = all[s.Self]
	compared = own.Piece != nil
	for _, member := range s.State.Members.Current().Members {
		switch a, answered := all[member.ID]; {
		case !compared, s.named(member.ID):
		case !answered:
			s.lacked[member.ID] = true
		case a.Piece != nil:
			compared = a.Piece.CompactRevision == own.Piece.CompactRevision
		}
	}
	if !compared {
		_ = wake.Sleep(ctx, retryPause) // the caller sees the end of ctx
		return own, false
	}
	if s.bytes += own.Piece.Bytes; !s.urgent {
		_ = wake.Sleep(ctx, time.Duration(own.Piece.Bytes)*time.Second/scanBytesPerSecond)
	}
	return own, true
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
