package uploader

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/rungkv/rung/modules/server/internal/base/failpoint"
	"github.com/rungkv/rung/modules/server/internal/cluster/timeline"
)

// resume finds the end to which to append. If that is a new timeline's, it uploads the first segment,
// and returns its cut.
func (w *writer) resume(term, ctx context.Context) (first *cut, err error) {
	b := w.backup()
	all, err := b.Timelines(term)
	// The last leader may have read a new key before this member has.
	if n := len(all); err == nil && n > 0 && w.cfg.KeyFile != "" && !b.Keys.Has(all[n-1].End.Key) {
		w.readKeys()
		b = w.backup()
		all, err = b.Timelines(term)
	}
	if err == nil {
		err = w.cfg.Barrier(term) // so that no end that this cluster has written is ahead of the cut
	}
	if err != nil {
		return nil, err
	}
	c, err := w.cutAfter(timeline.Position{})
	if err != nil {
		return nil, err
	}
	defer func() {
		if first == nil {
			c.close()
		}
	}()
	own, found := w.newestOwn(all, c.Revision)
	reason := ""
	if found {
		if reason, err = w.judge(term, b, c, own); err != nil {
			return nil, err
		}
		// The retention can then make room in a store that is too full for the next steps.
		if (reason == "" || reason == historyRemoved) && !own.Empty() && w.shared().start.ID != own.Start.ID {
			w.adopt(all, own, c)
		}
	}
	if !found || reason != "" {
		if own, err = w.begin(term, b, c, all, own, reason); err != nil {
			return nil, err
		}
		all = append(all, own)
	}
	if err := b.Probe(term, own.Number); err != nil {
		return nil, err
	}
	if w.adopt(all, own, c); !own.Empty() {
		return nil, nil
	}
	if err := w.appendThrough(ctx, b, c); err != nil {
		return nil, err
	}
	return c, nil
}

// judge returns why a timeline of this cluster's cannot be continued, or "".
func (w *writer) judge(ctx context.Context, b timeline.Backup, c *cut, t timeline.Timeline) (reason string, err error) {
	switch p := w.shared(); {
	case p.start.ID == t.Start.ID && p.broken != "":
		return p.broken, nil
	case t.Damage != nil:
		return t.Damage.Error(), nil
	case p.start.ID == t.Start.ID && t.Last < p.end.Sequence:
		reason := fmt.Sprintf("segments %d to %d of timeline %s are gone from the store", t.Last+1, p.end.Sequence, t.Number)
		w.giveUp(t.Number, reason, true)
		return reason, nil
	case t.Empty():
		return "", nil
	}
	return c.cannotContinue(ctx, b.Keys, t.End)
}

func (w *writer) begin(ctx context.Context, b timeline.Backup, c *cut, all []timeline.Timeline, former timeline.Timeline, reason string) (timeline.Timeline, error) {
	origin := w.origin()
	p := w.shared()
	origin.Follows, origin.Reason, origin.Damaged = former.Number, reason, former.Damage != nil || p.damaged && p.start.ID == former.Start.ID
	origin.Forked = reason == jumped || reason == otherHistory
	if known := w.Status(); reason == "" && known.Timeline != 0 && known.Newest.Revision != 0 {
		origin.Reason = "its files are gone from the store, or are on another member's disk"
		if slices.ContainsFunc(all, func(t timeline.Timeline) bool {
			return uint64(t.Number) == known.Timeline && t.End.Revision > c.Revision
		}) {
			origin.Reason = "the cluster has gone back to an earlier revision, as when a move is abandoned"
		}
	}
	at := timeline.Position{Revision: c.Revision, Index: c.Index, Time: c.time, Age: max(former.Start.Age, former.End.Age, p.end.Age)}
	t, err := b.Begin(ctx, all, origin, at)
	if err != nil {
		return t, err
	}
	failpoint.Reach("backup-timeline")
	if origin.Reason == "" {
		w.cfg.Logger.Info("the backup begins a timeline", "url", w.cfg.URL.String(), "timeline", uint64(t.Number), "revision", c.Revision)
	} else {
		w.cfg.Logger.Warn("the backup has a gap, and begins a timeline with a new snapshot", "url", w.cfg.URL.String(), "timeline", uint64(t.Number),
			"after-revision", former.End.Revision, "revision", c.Revision, "reason", origin.Reason)
	}
	return t, nil
}

func (w *writer) adopt(all []timeline.Timeline, t timeline.Timeline, c *cut) {
	w.end, w.wrote = t.End, false
	check := t.End.Check
	if t.Empty() {
		w.end = t.Start
		w.end.Revision, w.end.Time = c.Revision, time.Time{}
		if i := slices.IndexFunc(all, func(former timeline.Timeline) bool { return former.Number == t.Start.Origin.Follows }); i >= 0 {
			check = all[i].End.Check
		}
	}
	w.describe(all, t)
	w.update(func(p *progress) {
		next := progress{start: t.Start, end: w.end, written: time.Now(), snapshot: t.Newest, otherKey: t.End.Key != t.Newest.Key, check: check}
		if p.start.ID == t.Start.ID && p.snapshot.Sequence > next.snapshot.Sequence {
			next.snapshot = p.snapshot // it was finished since the listing
		}
		if p.start.ID == t.Start.ID {
			next.segments, next.broken, next.damaged = p.segments, p.broken, p.damaged // which another task may just have found
		}
		if p.check.Age > check.Age {
			next.check = p.check
		}
		if w.cfg.CheckInterval == 0 { // or a failure would stand for good
			next.check.Problem, next.check.Time = "", time.Time{}
		}
		*p = next
	})
}
