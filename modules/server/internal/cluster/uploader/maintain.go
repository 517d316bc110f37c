package uploader

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/rungkv/rung/modules/server/internal/cluster/timeline"
)

const (
	// lookInterval is the longest for which a file can be gone from the store unnoticed.
	lookInterval  = time.Minute
	pruneInterval = 5 * time.Minute
)

// maintain notices files that have gone from the store, and deletes those that are past the retention.
func (w *writer) maintain(ctx context.Context) error {
	p, b := w.shared(), w.backup()
	if p.snapshot.IsZero() || p.broken != "" && p.broken != historyRemoved {
		return nil
	}
	err := b.VerifyListed(ctx, p.snapshot, p.end.Sequence, p.segments)
	if err == nil && time.Since(w.pruned) >= min(w.cfg.Retention/4, pruneInterval) {
		err = w.prune(ctx, b, p)
	}
	if timeline.Unreadable(err) {
		w.giveUp(p.start.Timeline, err.Error(), true)
		return nil
	}
	return err
}

func (w *writer) prune(ctx context.Context, b timeline.Backup, p progress) error {
	all, own, err := readOwn(ctx, b, p)
	if err != nil || own.Damage != nil {
		return cmp.Or(err, own.Damage)
	}
	// After a check that failed, the older files may be the only good ones.
	if p.check.Problem == "" && !w.checking.Load() {
		if err := b.Prune(ctx, all, own, p.age()-w.cfg.Retention); err != nil {
			return err
		}
		if all, own, err = readOwn(ctx, b, p); err != nil {
			return err
		}
	}
	if w.pruned = time.Now(); w.shared().start.ID == own.Start.ID {
		w.describe(all, own)
	}
	return nil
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
