package timeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"
)

// allRecords stands for the number of a segment's records.
const allRecords = math.MaxInt

// Find returns the point that a target means among some timelines, once it has seen that every
// file on the way there exists.
func (b Backup) Find(ctx context.Context, among []Timeline, target Target) (*Point, error) {
	t, err := choose(among, target)
	if err != nil {
		return nil, err
	}
	p := &Point{Timeline: t, backup: b}
	limit, err := p.findSnapshot(ctx, target)
	if err != nil {
		return nil, err
	}
	if target.Revision != 0 && target.Revision < p.snapshot.Revision {
		p.stopAt(p.snapshot, allRecords, p.snapshot.Position)
		p.Revision, p.Time, p.BeforeSnapshot = target.Revision, time.Time{}, true
	} else if err := p.findEnd(ctx, target, limit); err != nil {
		return nil, p.explain(ctx, err)
	}
	return p, p.explain(ctx, p.listSegments(ctx))
}

// FindSegment is [Backup.Find] for the end of a segment that the caller has written.
func (b Backup) FindSegment(ctx context.Context, segment Header) (*Point, error) {
	t, err := b.Timeline(ctx, segment.Timeline)
	if err != nil || t.Damage != nil {
		return nil, cmp.Or(err, t.Damage)
	}
	t.Snapshots = slices.DeleteFunc(t.Snapshots, func(s Sequence) bool { return s > segment.Sequence })
	p := &Point{Timeline: t, backup: b}
	if _, err := p.findSnapshot(ctx, Target{}); err != nil {
		return nil, err
	}
	p.stopAt(segment, allRecords, segment.Position)
	return p, p.listSegments(ctx)
}

// findSnapshot takes the newest whole snapshot that is not after the target, or else the oldest.
// It returns a segment that the target is not after.
func (p *Point) findSnapshot(ctx context.Context, target Target) (limit Sequence, err error) {
	t := p.Timeline
	limit = t.End.Sequence
	var damage error
	for _, s := range slices.Backward(t.Snapshots) {
		h, err := p.backup.header(ctx, t.Number.snapshot(s))
		if err == nil && target.before(h.Position) && s != t.Oldest.Sequence {
			limit = min(limit, s)
			continue
		}
		if err == nil && !p.backup.Keys.Has(h.Key) {
			return 0, p.backup.Keys.lacks(h)
		}
		if err == nil {
			p.parts, err = p.backup.listParts(ctx, h)
		}
		if !Unreadable(err) {
			p.snapshot = h
			return limit, err
		}
		damage = cmp.Or(damage, err)
	}
	return 0, cmp.Or(damage, error(FileError{t.Number.snapshots(), "has no snapshot"}))
}

// findEnd finds the last record before the target.
func (p *Point) findEnd(ctx context.Context, target Target, limit Sequence) error {
	before, next, err := p.search(ctx, limit, target.before)
	found := false
	if err == nil && next != 0 {
		found, err = p.stopWithin(ctx, before, target)
	}
	// A revision that ends a file is whole, even if the next file is not.
	if found || err != nil && (!Unreadable(err) || target.Revision != before.Revision) {
		return err
	}
	p.stopAt(before, allRecords, before.Position)
	if target.Time.IsZero() {
		return nil
	}
	return p.findLastTime(ctx, before)
}

// findLastTime stops at the last record of a time through a segment. One that was ended by its size
// has changes after that.
func (p *Point) findLastTime(ctx context.Context, through Header) error {
	if !through.Time.After(p.snapshot.Time) {
		p.stopAt(p.snapshot, allRecords, p.snapshot.Position)
		return nil
	}
	before, _, err := p.search(ctx, through.Sequence, func(end Position) bool { return !end.Time.Before(through.Time) })
	if err == nil {
		_, err = p.stopWithin(ctx, before, Target{Time: through.Time})
	}
	return err
}

// search returns the first segment after the snapshot whose end is past some place, or zero if none is
// through the limit, and the header before it. A segment that cannot be read counts as past it,
// and is returned with its error, so that damage further on does not matter.
func (p *Point) search(ctx context.Context, limit Sequence, past func(end Position) bool) (before Header, next Sequence, err error) {
	before = p.snapshot
	for high := limit + 1; before.Sequence+1 < high; {
		middle := before.Sequence + (high-before.Sequence)/2
		h, failure := p.backup.header(ctx, p.Timeline.Number.segment(middle))
		switch {
		case failure != nil && !Unreadable(failure):
			return before, 0, failure
		case failure != nil || past(h.Position):
			high, next, err = middle, middle, failure
		case h.Sequence != middle:
			return before, 0, FileError{h.Name, "is altered: it has the number of another segment"}
		default:
			before = h
		}
	}
	return before, next, err
}

// stopWithin stops at the target in the segment after another, if any of its records come before the target.
func (p *Point) stopWithin(ctx context.Context, before Header, target Target) (found bool, err error) {
	at, read, wanted := before.Position, 0, 0
	h, err := p.backup.readRecords(ctx, before.Timeline.segment(before.Sequence+1), func(r *record) error {
		read++
		switch {
		case target.Revision != 0 && r.isChange() && r.change.Revision > target.Revision:
			return errEnough
		case target.Revision == 0 && r.kind == timeKind && r.time.After(target.Time):
			if r.late && r.change.Revision > at.Revision && target.Time.Sub(at.Time) > time.Second {
				return fmt.Errorf("%w: no member knew the times between %s and %s, as after a restart while the store was down. Give --to-revision one from %d to %d",
					ErrNotCovered, FormatTime(at.Time), FormatTime(r.time), at.Revision, r.change.Revision)
			}
			return errEnough
		case r.kind == timeKind:
			at.Revision, at.Time, wanted = r.change.Revision, r.time, read
		case target.Revision != 0:
			wanted = read
		}
		return nil
	})
	if err != nil || wanted == 0 {
		return false, err
	}
	if at.Revision = cmp.Or(target.Revision, at.Revision); wanted == read {
		at.Compacted = min(h.Compacted, at.Revision)
	}
	p.stopAt(h, wanted, at)
	p.Incomplete = h.Incomplete && (wanted < read || !at.Time.Equal(h.Time) || h.Sub > 0)
	return true, nil
}

func (p *Point) stopAt(segment Header, records int, at Position) {
	p.last, p.records = segment, records
	p.Revision, p.Time, p.compacted = at.Revision, at.Time, at.Compacted
	p.Bytes = p.snapshot.Snapshot.Bytes + segment.Bytes - p.snapshot.Bytes
}

func (p *Point) listSegments(ctx context.Context) (err error) {
	n, first, last := p.Timeline.Number, p.snapshot.Sequence, p.last.Sequence
	if p.segments, err = p.backup.listSegments(ctx, n, first, last); err != nil {
		return err
	}
	return requireAll(p.segments, first, last, n.segment)
}

// explain adds to the damage of a file what can be restored without it.
func (p *Point) explain(ctx context.Context, err error) error {
	file, damaged := errors.AsType[FileError](err)
	if !damaged {
		return err
	}
	n := p.Timeline.Number
	if s, is := n.segmentOf(file.Name); is && s > p.snapshot.Sequence {
		if whole, failure := p.backup.header(ctx, n.segment(s-1)); failure == nil {
			return fmt.Errorf("%w. The file before it ends at revision %d, of %s; --to-revision restores that", err, whole.Revision, FormatTime(whole.Time))
		}
	} else if p.snapshot.Sequence > p.Timeline.Oldest.Sequence && !is {
		return fmt.Errorf("%w. To restore from the snapshot before it, move %s away", err, p.snapshot.Name)
	}
	return err
}
