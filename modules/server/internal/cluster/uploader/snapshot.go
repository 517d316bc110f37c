package uploader

import (
	"context"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/rungkv/rung/modules/server/internal/base/failpoint"
	"github.com/rungkv/rung/modules/server/internal/base/pace"
	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/cluster/timeline"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// A snapshot is taken once the segments since the last pass any of these bounds, which keep a
// restore short. They may also grow to twice that snapshot's size.
const (
	maxChainBytes    = 256 << 20
	maxChainSegments = 20_000
	maxChainAge      = 24 * time.Hour
)

// partTries is how often a part is tried before the snapshot is given up.
const partTries = 6

func (w *writer) snapshotDue(p progress) bool {
	last := p.snapshot
	return !w.snapshots.busy.Load() && (last.IsZero() || p.otherKey || last.Key != w.keys.Load().Current() ||
		p.end.Bytes-last.Bytes >= max(maxChainBytes, 2*last.Snapshot.Bytes) || p.end.Sequence-last.Sequence >= maxChainSegments ||
		p.end.Revision > last.Revision && p.age()-last.Age >= min(maxChainAge, w.cfg.Retention))
}

// snapshot uploads the state at a segment's end.
func (w *writer) snapshot(ctx context.Context, at segmentEnd) error {
	b, n, began := at.backup, at.segment.Timeline, time.Now()
	// What earlier tries have left may be what fills the store.
	if err := b.DeleteUnfinished(ctx, n, at.segment.Sequence); err != nil {
		w.cfg.Logger.Warn("could not delete an unfinished snapshot from the backup", "error", err)
	}
	parts, err := w.uploadParts(ctx, b, at)
	if err != nil {
		_ = b.DeleteUnfinished(ctx, n, at.segment.Sequence+1) // or else the next try does
		return err
	}
	finished, err := b.FinishSnapshot(ctx, at.segment, parts)
	if err != nil {
		return err
	}
	w.metrics.snapshots.Inc()
	w.cfg.Logger.Info("uploaded a snapshot to the backup", "timeline", uint64(n), "revision", finished.Revision, "bytes", parts.Bytes, "took", time.Since(began).String())
	w.update(func(p *progress) {
		if p.start.ID == finished.ID {
			p.snapshot, p.otherKey = finished, p.end.Key != finished.Key
			p.segments = slices.DeleteFunc(slices.Clone(p.segments), func(s timeline.Written) bool { return s.Sequence < finished.Sequence })
		}
	})
	return nil
}

func (w *writer) uploadParts(ctx context.Context, b timeline.Backup, at segmentEnd) (parts timeline.Snapshot, err error) {
	if parts.Gaps, err = mvcc.ReadGaps(at.view); err != nil {
		return parts, err
	}
	parts.Gaps = slices.DeleteFunc(parts.Gaps, func(g mvcc.Gap) bool { return g.End <= at.compacted })

	var records timeline.Records
	upload := func() error {
		parts.Parts, parts.Bytes = parts.Parts+1, parts.Bytes+int64(records.Len())
		defer records.Reset()
		defer failpoint.Reach("backup-part")
		_, err := backoff.Retry(ctx, func() (none struct{}, err error) { return none, b.AddPart(ctx, at.segment, parts.Parts, &records) },
			backoff.WithBackOff(wake.Backoff(segmentInterval, urgentPause)), backoff.WithMaxTries(partTries), backoff.WithMaxElapsedTime(0))
		return err
	}
	uploadIfFull := func() error {
		if records.Len() < w.fileBytes {
			return nil
		}
		if w.shared().start.ID != at.segment.ID {
			return errOvertaken
		}
		return upload()
	}
	// Nothing of a timeline can be restored before its first snapshot.
	rate := pace.Housekeeping
	if w.shared().snapshot.IsZero() {
		rate = pace.Streaming
	}
	err = mvcc.Scan(ctx, w.cfg.Machine.Pacer(rate).View(at.view), mvcc.WithValues, func(c mvcc.Change) error {
		records.AddChange(c)
		return uploadIfFull()
	})
	if err == nil {
		err = at.addLeases(&records, uploadIfFull)
	}
	if err == nil {
		err = at.addAuth(&records)
	}
	if err == nil {
		err = upload()
	}
	return parts, err
}
