package timeline

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// parallelReads hides the latency of a store.
	parallelReads = 16
	// maxUnreadableEnd is how many segments at a timeline's end may be damaged before it counts as empty.
	maxUnreadableEnd = 16
	// maxLateAge is longer than a replaced leader uploads before it notices.
	maxLateAge = 15 * time.Second
)

// Timeline is what the names and a few headers tell of one. A header is zero if there is none
// that can be read, and only one whose key is at hand is known to be genuine.
type Timeline struct {
	Number Number
	// Start is the origin's header.
	Start Header
	// Snapshots lists the finished ones. Oldest and Newest are among them.
	Snapshots      []Sequence
	Oldest, Newest Header
	// Last is the highest segment that is listed. End is that one, unless it is damaged.
	Last Sequence
	End  Header
	// Damage is the first that those headers have shown. [Backup.Verify] finds all.
	Damage error
}

// Empty reports whether the timeline has no more than its origin.
func (t Timeline) Empty() bool { return t.Last == 0 && len(t.Snapshots) == 0 }

// Restorable reports whether the timeline has a snapshot, and so a first and a last point.
func (t Timeline) Restorable() bool { return !t.Oldest.IsZero() && t.Oldest.Sequence <= t.End.Sequence }

// leadsTo reports whether t's cluster went on in a later timeline, and has since added to t only
// what a replaced leader still uploads.
func (t Timeline) leadsTo(later Timeline) bool {
	origin := later.Start.Origin
	return origin.Follows == t.Number && !origin.Forked && (t.Last <= origin.Found[t.Number]+1 || t.End.Age <= later.Start.Age+maxLateAge)
}

// Outlasts reports whether another cluster has gone on writing t after a later timeline began.
func (t Timeline) Outlasts(later Timeline) bool {
	found, known := later.Start.Origin.Found[t.Number]
	return known && t.Last > found && !t.leadsTo(later)
}

// exceeds reports whether t has revisions that the cluster of a later timeline has lost, or never had.
func (t Timeline) exceeds(later Timeline) bool {
	return t.End.Revision > later.Start.Revision && !later.Start.IsZero() && !t.leadsTo(later)
}

// Stray reports whether t is only the origin of a leader that was replaced, and whose successor
// could continue the timeline before it.
func (t Timeline) Stray(all []Timeline) bool {
	origin := t.Start.Origin
	return t.Empty() && slices.ContainsFunc(all, func(former Timeline) bool {
		return former.Number == origin.Follows && former.Last > origin.Found[former.Number]
	})
}

// Precedes reports whether t holds the past of the cluster that writes a later timeline.
func (t Timeline) Precedes(later Timeline) bool {
	return t.Number < later.Number && !t.Start.IsZero() && t.Start.Origin.SameCluster(later.Start.Origin) &&
		!t.exceeds(later) && !t.Outlasts(later)
}

// Timelines returns them all, the oldest first. It fails only if the store does.
func (b Backup) Timelines(ctx context.Context) ([]Timeline, error) {
	folders, err := b.list(ctx, "")
	if err != nil {
		return nil, err
	}
	folders = slices.DeleteFunc(folders, func(f listed) bool { return f.number == 0 || f.number == math.MaxUint64 })
	all := make([]Timeline, len(folders))
	reading, ctx := errgroup.WithContext(ctx)
	reading.SetLimit(parallelReads)
	for i, folder := range folders {
		reading.Go(func() (err error) {
			all[i], err = b.Timeline(ctx, Number(folder.number))
			return err
		})
	}
	return all, reading.Wait()
}

// Timeline describes one. It fails only if the store does.
func (b Backup) Timeline(ctx context.Context, n Number) (t Timeline, err error) {
	t.Number = n
	// The snapshots come first, so that the segment of each is listed too.
	snapshots, err := b.list(ctx, n.snapshots())
	if err != nil {
		return t, err
	}
	segments, err := b.lastSegments(ctx, n)
	if err != nil {
		return t, err
	}
	for _, s := range snapshots {
		t.Snapshots = append(t.Snapshots, Sequence(s.number))
	}
	if len(segments) > 0 {
		t.Last = Sequence(segments[0].number)
	}
	if last := len(snapshots) - 1; last >= 0 && t.Snapshots[last] > t.Last {
		t.Damage = missing(n.segment(t.Snapshots[last]))
	}
	if t.End, err = t.firstReadable(ctx, b, segments); err != nil {
		return t, err
	}
	if t.Oldest, err = t.firstReadable(ctx, b, snapshots); err != nil {
		return t, err
	}
	if t.Newest = t.Oldest; len(snapshots) > 1 {
		slices.Reverse(snapshots)
		if t.Newest, err = t.firstReadable(ctx, b, snapshots); err != nil {
			return t, err
		}
	}
	if t.Start, err = b.header(ctx, n.origin()); Unreadable(err) {
		t.Start, t.Damage, err = Header{}, cmp.Or(t.Damage, err), nil
	}
	for _, h := range []Header{t.Start, t.Oldest, t.Newest} {
		if !h.IsZero() && !t.End.IsZero() && h.ID != t.End.ID {
			t.Damage = cmp.Or(t.Damage, otherTimeline(h, t.End))
		}
	}
	return t, err
}

func otherTimeline(h, than Header) error {
	return FileError{h.Name, "and " + than.Name + " are from different backups, so one of them is swapped"}
}

// lastSegments lists a few, the newest first.
func (b Backup) lastSegments(ctx context.Context, n Number) (last []listed, err error) {
	folders, err := b.list(ctx, n.segments())
	for i := len(folders) - 1; i >= 0 && len(last) < 2 && err == nil; i-- {
		var files []listed
		files, err = b.list(ctx, folders[i].name)
		slices.Reverse(files)
		last = append(last, files...)
	}
	return last[:min(len(last), maxUnreadableEnd)], err
}

// firstReadable notes the damage that it passes. A file that has just been deleted is none.
func (t *Timeline) firstReadable(ctx context.Context, b Backup, files []listed) (Header, error) {
	for _, file := range files {
		h, err := b.header(ctx, file.name)
		if !Unreadable(err) {
			return h, err
		}
		if !isMissing(err) {
			t.Damage = cmp.Or(t.Damage, err)
		}
	}
	return Header{}, nil
}

// listParts returns all the parts of a snapshot, or names one that is missing.
func (b Backup) listParts(ctx context.Context, snapshot Header) ([]listed, error) {
	n, s := snapshot.Timeline, snapshot.Sequence
	parts, err := b.list(ctx, n.parts(s))
	if err == nil {
		err = requireAll(parts, 1, snapshot.Snapshot.Parts, func(part uint64) string { return n.part(s, part) })
	}
	if err != nil {
		return nil, err
	}
	return parts[:snapshot.Snapshot.Parts], nil
}
