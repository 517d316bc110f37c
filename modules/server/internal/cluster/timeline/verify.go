package timeline

import (
	"context"
	"fmt"
	"slices"

	"github.com/rungkv/rung/modules/server/internal/state/backup"
)

// Verified is what [Backup.Verify] has found.
type Verified struct {
	// Timeline is as it was verified, which retention may have shortened meanwhile.
	Timeline Timeline
	// Files and Bytes count what was read, as it is stored.
	Files, Bytes int64
	// Faults has each file that cannot be used, and the first of each run of missing segments.
	Faults []error
}

// Verify reads every file that a restore from a timeline could need, and checks that each is whole,
// genuine and in its place. It fails only if the store does. Progress may be nil.
func (b Backup) Verify(ctx context.Context, t Timeline, progress backup.Progress) (Verified, error) {
	v := verifier{Backup: b, Verified: Verified{Timeline: t}, snapshots: map[Sequence]Header{}}
	v.note(t.Damage)
	files, err := v.listAll(ctx, t)
	if err != nil {
		return Verified{}, err
	}
	var total int64
	for _, f := range files {
		total += f.size
	}
	err = b.readFiles(ctx, files, func(f opened) error {
		if v.Bytes, v.Files = v.Bytes+files[v.Files].size, v.Files+1; progress != nil {
			progress(v.Bytes, total)
		}
		err := f.err
		if err == nil {
			err = v.check(f)
		}
		if !v.note(err) {
			return err
		}
		return nil
	})
	if err != nil || len(v.Faults) == 0 {
		return v.Verified, err
	}
	// Retention may have deleted the oldest files meanwhile.
	now, err := b.Timeline(ctx, t.Number)
	if err == nil && !t.Oldest.IsZero() && (now.Empty() || now.Oldest.Sequence > t.Oldest.Sequence) {
		return b.Verify(ctx, now, progress)
	}
	return v.Verified, err
}

// Written is a segment as its writer remembers it.
type Written struct {
	Sequence Sequence
	Size     int64
}

// Written describes a segment that [Backup.Append] has returned.
func (h Header) Written() Written { return Written{h.Sequence, h.size} }

// VerifyListed is a check that reads no segment: the files from a snapshot through a segment must
// all be there, and those that the caller wrote must have their sizes still.
func (b Backup) VerifyListed(ctx context.Context, snapshot Header, through Sequence, written []Written) error {
	n, first := snapshot.Timeline, snapshot.Sequence
	for _, name := range []string{n.origin(), snapshot.Name} {
		if h, err := b.header(ctx, name); err != nil {
			return err
		} else if h.ID != snapshot.ID {
			return FileError{name, "has been replaced"}
		}
	}
	if _, err := b.listParts(ctx, snapshot); err != nil {
		return err
	}
	segments, err := b.listSegments(ctx, n, first, through)
	if err == nil {
		err = requireAll(segments, first, through, n.segment)
	}
	for _, w := range written {
		if err == nil && first <= w.Sequence && w.Sequence <= through && segments[w.Sequence-first].size != w.Size {
			err = FileError{n.segment(w.Sequence), "has been replaced, or is cut short"}
		}
	}
	return err
}

type verifier struct {
	Backup
	Verified
	snapshots map[Sequence]Header
	// segment is the last that could be read.
	segment Header
	noted   map[string]bool
}

// note keeps a fault of the files, and reports whether err is one, or is nil.
func (v *verifier) note(err error) bool {
	if !Unreadable(err) {
		return err == nil
	}
	if v.noted == nil {
		v.noted = map[string]bool{}
	}
	if !v.noted[err.Error()] {
		v.noted[err.Error()], v.Faults = true, append(v.Faults, err)
	}
	return true
}

// listAll returns the segments from the oldest snapshot's on, each followed by its snapshot's parts.
func (v *verifier) listAll(ctx context.Context, t Timeline) (files []listed, err error) {
	if len(t.Snapshots) == 0 {
		return nil, nil
	}
	parts := map[Sequence][]listed{}
	for _, s := range t.Snapshots {
		h, err := v.header(ctx, t.Number.snapshot(s))
		if err == nil {
			v.snapshots[s] = h
			parts[s], err = v.listParts(ctx, h)
		}
		if !v.note(err) {
			return nil, err
		}
	}
	next := t.Snapshots[0]
	segments, err := v.listSegments(ctx, t.Number, next, t.Last)
	for _, segment := range segments {
		if Sequence(segment.number) != next {
			v.note(missing(t.Number.segment(next)))
		}
		next = Sequence(segment.number) + 1
		files = append(append(files, segment), parts[next-1]...)
	}
	return slices.Clip(files), err
}

func (v *verifier) check(f opened) error {
	h, before := f.header, v.segment
	_, isSegment := h.Timeline.segmentOf(f.name)
	if !isSegment {
		if before.Sequence == h.Sequence {
			v.note(h.follows(before))
		}
		return visitRecords(f.name, f.records, func(*record) error { return nil })
	}
	v.segment = h
	if snapshot, found := v.snapshots[h.Sequence]; found {
		v.note(snapshot.follows(h))
	}
	if before.IsZero() || before.Sequence+1 != h.Sequence {
		return visitRecords(f.name, f.records, func(*record) error { return nil })
	}
	if err := h.follows(before); err != nil {
		return err
	}
	reached := before.Revision
	err := visitRecords(f.name, f.records, func(r *record) error {
		if r.isChange() && r.change.Revision == reached+1 {
			reached++
		}
		return nil
	})
	if err == nil && reached < h.Revision {
		err = FileError{f.name, fmt.Sprintf("lacks revision %d", reached+1)}
	}
	return err
}
