package timeline

import (
	"context"
	"math"
	"slices"
	"time"
)

// Prune deletes what is older than an age from the timeline that the caller writes, and from those
// that precede it. All that remains can still be restored, also if it is interrupted: the newest
// snapshot stays, and another goes only with the segments up to a later one that is whole.
func (b Backup) Prune(ctx context.Context, all []Timeline, own Timeline, age time.Duration) error {
	if !own.Restorable() || own.Damage != nil {
		return nil
	}
	if _, err := b.listParts(ctx, own.Newest); err != nil {
		return err
	}
	// The caller may be a copy of a cluster that still runs, which takes a few heartbeats to show.
	settled := own.End.Age-own.Start.Age > 2*silence
	for _, t := range all {
		var err error
		switch {
		case t.Number != own.Number && (!settled || !t.Precedes(own)):
		case t.Number != own.Number && t.End.Age <= age && (t.Empty() || !t.End.IsZero()):
			if err = b.deleteBefore(ctx, t, math.MaxUint64); err == nil {
				err = b.Store.Delete(ctx, []string{t.Number.origin()})
			}
		default:
			err = b.pruneSnapshots(ctx, t, age)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// pruneSnapshots keeps the newest whole snapshot of at most an age, and all that follows it.
func (b Backup) pruneSnapshots(ctx context.Context, t Timeline, age time.Duration) error {
	var old []Header
	for _, s := range t.Snapshots {
		h, err := b.header(ctx, t.Number.snapshot(s))
		if Unreadable(err) {
			continue
		} else if err != nil {
			return err
		} else if h.Age > age {
			break
		}
		old = append(old, h)
	}
	for _, kept := range slices.Backward(old) {
		_, err := b.listParts(ctx, kept)
		if err == nil {
			_, err = b.header(ctx, t.Number.segment(kept.Sequence))
		}
		if err == nil {
			return b.deleteBefore(ctx, t, kept.Sequence)
		} else if !Unreadable(err) {
			return err
		}
	}
	return nil
}

// deleteBefore deletes a timeline's snapshots and segments before one. The snapshots go first, since
// the rest is of use only after one.
func (b Backup) deleteBefore(ctx context.Context, t Timeline, kept Sequence) error {
	for _, s := range t.Snapshots {
		if s >= kept {
			break
		}
		if err := b.Store.Delete(ctx, []string{t.Number.snapshot(s)}); err != nil {
			return err
		}
	}
	if err := b.DeleteUnfinished(ctx, t.Number, kept); err != nil {
		return err
	}
	segments, err := b.listSegments(ctx, t.Number, 0, kept-1)
	if err != nil {
		return err
	}
	return b.delete(ctx, segments)
}

// DeleteUnfinished deletes the parts that belong to no snapshot, before a segment.
func (b Backup) DeleteUnfinished(ctx context.Context, n Number, before Sequence) error {
	folders, err := b.list(ctx, n.allParts())
	if err != nil {
		return err
	}
	finished, err := b.list(ctx, n.snapshots())
	if err != nil {
		return err
	}
	for _, folder := range folders {
		if Sequence(folder.number) >= before || slices.ContainsFunc(finished, func(s listed) bool { return s.number == folder.number }) {
			continue
		}
		// A listing may be out of date.
		switch _, err := b.fetch(ctx, n.snapshot(Sequence(folder.number)), 1); {
		case err == nil:
			continue
		case !isMissing(err):
			return err
		}
		parts, err := b.list(ctx, folder.name)
		if err == nil {
			err = b.delete(ctx, parts)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (b Backup) delete(ctx context.Context, files []listed) error {
	if len(files) == 0 {
		return nil
	}
	names := make([]string, len(files))
	for i, f := range files {
		names[i] = f.name
	}
	return b.Store.Delete(ctx, names)
}
