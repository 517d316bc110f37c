package uploader

import (
	"context"
	"fmt"
	"slices"

	"github.com/rungkv/rung/modules/server/internal/cluster/timeline"
)

// maintain notices files that have gone from the store, and deletes those that are past the retention.
func (w *writer) maintain(ctx context.Context) error {
	p, b := w.shared(), w.backup()
	if p.snapshot.IsZero() || p.broken != "" && p.broken != historyRemoved {
		return nil
	}
	all, own, err := readOwn(ctx, b, p)
	switch {
	case err != nil:
		return err
	case own.Damage != nil:
		err = own.Damage
	case own.Last < p.end.Sequence:
		w.giveUp(p.start.Timeline, lostSegments(own, p.end))
		return nil
	case own.Newest.Sequence < p.snapshot.Sequence:
		w.giveUp(p.start.Timeline, p.snapshot.Name+" is gone from the store")
		return nil
	case p.check.Problem != "" || w.checking.Load(): // the older files may be the only good ones
	default:
		if err = b.Prune(ctx, all, own, p.age()-w.cfg.Retention); err == nil {
			all, own, err = readOwn(ctx, b, p)
		}
	}
	if timeline.Unreadable(err) {
		w.giveUp(p.start.Timeline, err.Error())
		return nil
	}
	if err == nil && w.shared().start.ID == own.Start.ID {
		w.describe(all, own)
	}
	return err
}

// readOwn returns every timeline, and the one that is being written, which is empty if it is gone.
func readOwn(ctx context.Context, b timeline.Backup, p progress) (all []timeline.Timeline, own timeline.Timeline, err error) {
	all, err = b.Timelines(ctx)
	own.Number = p.start.Timeline
	if i := slices.IndexFunc(all, func(t timeline.Timeline) bool { return t.Number == own.Number }); i >= 0 {
		own = all[i]
	}
	return all, own, err
}

func lostSegments(found timeline.Timeline, written timeline.Header) string {
	return fmt.Sprintf("segments %d to %d of timeline %s are gone from the store", found.Last+1, written.Sequence, written.Timeline)
}
