package mvcc

import (
	"slices"

	"github.com/rungkv/rung/modules/core/backend"
)

// The revision to jump to comes from the clock, because one backup may be restored
// twice, and neither cluster knows of the other. The clock counts faster than a
// cluster writes, so a later jump passes all that followed an earlier one.
const (
	// clockEpoch is the start of 2025, in microseconds of Unix time.
	clockEpoch        = 1_735_689_600_000_000
	microsPerRevision = 10
	// From maxPrintedRevision on, some JSON libraries lose digits.
	maxPrintedRevision = 100_000_000_000_000
	// maxClockRevision is reached in 2053, and leaves room for later jumps.
	maxClockRevision = maxPrintedRevision / 10 * 9
	// wrongClockRange bounds what a clock that cannot be right adds to [FixedJump].
	wrongClockRange = 100_000_000_000

	// FixedJump is how far a store jumps where members must agree without a log. It
	// is far more revisions than are written between two backups.
	FixedJump = 1_000_000_000

	// farAhead is more revisions than a client waits for on purpose.
	farAhead = 1_000_000
)

// JumpTarget returns the revision to which a store jumps when it replaces a history
// that went on past its revision. A clock that is wrong still tells two jumps apart.
func JumpTarget(revision, unixMicros int64) int64 {
	if target := (unixMicros - clockEpoch) / microsPerRevision; revision < target && target <= maxClockRevision {
		return target
	}
	return revision + FixedJump + max(unixMicros, 0)/microsPerRevision%wrongClockRange
}

// Gap is a stretch of revisions that the store has skipped, because clients may have
// seen them in a history that was lost. After and End are the store's own revisions,
// with the same keys. End is zero in a restored store that has yet to jump.
type Gap struct{ After, End int64 }

// gapList is immutable, and begins with the newest gap.
type gapList struct {
	Gap
	earlier *gapList
}

func listGaps(oldestFirst []Gap) (l *gapList) {
	for _, g := range oldestFirst {
		l = &gapList{g, l}
	}
	return l
}

func (l *gapList) oldestFirst() (gaps []Gap) {
	for ; l != nil; l = l.earlier {
		gaps = append(gaps, l.Gap)
	}
	slices.Reverse(gaps)
	return gaps
}

func (l *gapList) append(b []byte) []byte {
	if l == nil {
		return b
	}
	return appendInt(appendInt(l.earlier.append(b), l.After), l.End)
}

func (f *fields) gaps() (l *gapList) {
	for len(f.rest) > 0 {
		l = &gapList{Gap{After: f.int(), End: f.int()}, l}
	}
	return l
}

// around returns the gap that a revision is inside, or nil.
func (l *gapList) around(revision int64) *gapList {
	for l != nil && revision <= l.After {
		l = l.earlier
	}
	if l != nil && (l.End == 0 || revision < l.End) {
		return l
	}
	return nil
}

// ReadGaps returns the gaps of the store that r holds, oldest first. One that the
// store has yet to jump is left out.
func ReadGaps(r backend.Reader) ([]Gap, error) {
	s, err := readState(r)
	return slices.DeleteFunc(s.gaps.oldestFirst(), func(g Gap) bool { return g.End == 0 }), err
}

// AwaitsJump reports whether the store was restored, and has yet to jump.
func (s *state) AwaitsJump() bool { return s.gaps != nil && s.gaps.End == 0 }

// AwaitsJump reports whether the store was restored, and has yet to jump.
func (s *Store) AwaitsJump() bool { return s.current.Get().AwaitsJump() }

// Jump raises the revision to target, or by [FixedJump] if that is no higher, and
// leaves a gap. Watchers go on from history, or find that they are in the gap.
func (w *Writer) Jump(target int64) {
	w.jump(target)
	w.reload = true
}

func (s *state) jump(target int64) {
	if target <= s.Revision {
		target = s.Revision + FixedJump
	}
	readable := slices.DeleteFunc(s.gaps.oldestFirst(), func(g Gap) bool { return g.End == 0 || g.End <= s.CompactRevision })
	s.gaps, s.Revision = listGaps(append(readable, Gap{After: s.Revision, End: target})), target
}

// DropGaps compacts the store at the end of its last gap, for a release that does not
// know gaps and would take their revisions for its own.
func (w *Writer) DropGaps() { w.dropGaps() }

func (s *state) dropGaps() {
	if s.AwaitsJump() {
		s.jump(0)
	}
	if s.gaps != nil && s.CompactRevision < s.gaps.End {
		s.formerCompaction, s.CompactRevision = s.CompactRevision, s.gaps.End
	}
	s.gaps = nil
}

// DropGaps is [Writer.DropGaps] for the stored row of a store that is not running.
func DropGaps(row []byte) (rewritten []byte, changed bool, err error) {
	s, err := parseState(row)
	if err != nil || s.gaps == nil {
		return row, false, err
	}
	s.dropGaps()
	return s.append(nil), true, nil
}

// SummaryWithoutGaps describes the store as [Writer.DropGaps] would leave it.
func (s *Store) SummaryWithoutGaps() Summary {
	without := s.current.Get().state
	without.dropGaps()
	return without.Summary
}

// RevisionBefore returns the revision that lies n before the newest. Those in gaps do
// not count.
func (s *Store) RevisionBefore(n int64) int64 {
	v := s.current.Get()
	revision := v.Revision - n
	for g := v.gaps; g != nil; g = g.earlier {
		if g.End != 0 && revision < g.End {
			revision -= g.End - g.After
		}
	}
	return revision
}

// Compacted returns zero if a watcher can go on from a revision, and otherwise the
// revision from which it has to start afresh.
func (s *Store) Compacted(from int64) int64 { return s.current.Get().compacted(from) }

func (s *state) compacted(from int64) int64 {
	switch g := s.gaps.around(max(from, s.CompactRevision)); {
	case g != nil && g.End == 0:
		return 0 // the jump will tell
	case g != nil && (from != g.After+1 || from < s.CompactRevision):
		return g.End
	case from < s.CompactRevision:
		return s.CompactRevision
	case s.pastAJump(from):
		// The watcher comes from a lost history that had jumped further than this store, whose
		// own jump used a wrong clock or too small a bump.
		return s.Revision
	}
	return 0
}

// PastAJump reports whether only a jump that the store has not made leads to a revision.
// [Store.Compacted] takes that for a lost history's, so the store must be up to date
// before it is asked about such a revision.
func (s *Store) PastAJump(revision int64) bool { return s.current.Get().pastAJump(revision) }

func (s *state) pastAJump(revision int64) bool {
	return revision > max(s.Revision+farAhead, FixedJump) && revision < maxPrintedRevision
}
