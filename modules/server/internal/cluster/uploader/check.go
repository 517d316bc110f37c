package uploader

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"time"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/base/pace"
	"github.com/rungkv/rung/modules/server/internal/cluster/timeline"
	"github.com/rungkv/rung/modules/server/internal/disk/storage"
	"github.com/rungkv/rung/modules/server/internal/state/auth"
	"github.com/rungkv/rung/modules/server/internal/state/backup"
	"github.com/rungkv/rung/modules/server/internal/state/lease"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// maxRecheck is the longest wait after a check that has failed. Each failure costs a snapshot, so
// the next check does not follow at once.
const maxRecheck = time.Hour

var errOvertaken = errors.New("another timeline has begun")

func (w *writer) checkDue(p progress) bool {
	wait := w.cfg.CheckInterval
	if p.check.Problem != "" {
		wait = min(wait, maxRecheck)
	}
	// What a check has found of an earlier timeline says nothing of this one.
	unchecked := p.check.Time.IsZero() || p.check.Problem == "" && p.check.Timeline != p.start.ID
	return wait > 0 && !w.checks.busy.Load() && !p.snapshot.IsZero() && !p.otherKey && (unchecked || p.check.Age > p.age()+timeline.Heartbeat || p.age()-p.check.Age >= wait)
}

// check restores the backup through a segment, and compares the result with the state at that
// segment's end. If they differ, it gives the timeline up.
func (w *writer) check(ctx context.Context, at segmentEnd) error {
	w.checking.Store(true)
	defer w.checking.Store(false)
	outcome := timeline.Check{Timeline: at.segment.ID, Time: at.segment.Time, Revision: at.Revision}
	got, want, err := w.restoreHashes(ctx, at)
	switch {
	case timeline.Unreadable(err):
		outcome.Problem = err.Error()
	case err != nil:
		return err
	case got != want:
		outcome.Problem = fmt.Sprintf("a restore gives %v, and the cluster had %v", got, want)
	}
	w.update(func(p *progress) { outcome.Age = p.age(); p.check = outcome })
	if outcome.Problem == "" {
		w.cfg.Logger.Info("the backup restores to the cluster's hash", "revision", at.Revision, "hash", want.keys.Sum)
		return nil
	}
	w.cfg.Logger.Error("the backup does not restore to the cluster's hash", "revision", at.Revision, "error", outcome.Problem)
	w.giveUp(at.segment.Timeline, "a check failed: "+outcome.Problem, true)
	return nil
}

// restoreHashes returns those of the restored backup, and those of the cluster.
func (w *writer) restoreHashes(ctx context.Context, at segmentEnd) (got, want hashes, err error) {
	point, err := at.backup.FindSegment(ctx, at.segment)
	if err != nil {
		return got, want, err
	}
	restored, err := w.cfg.Scratch.Open(point.Bytes)
	if err != nil {
		return got, want, err
	}
	defer func() { err = errors.Join(err, restored.Close()) }()
	pacer := w.cfg.Machine.Pacer(pace.Housekeeping)
	if want, err = readHashes(ctx, pacer.View(at.view)); err != nil {
		return got, want, err
	}
	at.close()
	if _, err := backup.Restore(ctx, paced{point, pacer}, restored, backup.Revisions{KeepGaps: true}, nil); err != nil {
		return got, want, err
	}
	err = storage.Read(restored, func(view backend.View) (err error) {
		got, err = readHashes(ctx, pacer.View(view))
		return err
	})
	return got, want, err
}

// paced is a point whose history gives way to clients.
type paced struct {
	*timeline.Point
	pacer *pace.Pacer
}

func (p paced) History(ctx context.Context, progress backup.Progress, visit func(mvcc.Change) error) (revision, compacted int64, err error) {
	return p.Point.History(ctx, progress, func(c mvcc.Change) error {
		p.pacer.Step()
		return visit(c)
	})
}

// hashes sum up all that a backup holds of a state.
type hashes struct {
	keys         mvcc.Hash
	leases, auth uint64
}

func (h hashes) String() string {
	return fmt.Sprintf("hash %d of revisions %d to %d, leases %x and users %x", h.keys.Sum, max(h.keys.CompactRevision, 1), h.keys.Revision, h.leases, h.auth)
}

func readHashes(ctx context.Context, from backend.Reader) (h hashes, err error) {
	if h.keys, err = mvcc.ReadHash(ctx, from); err != nil {
		return h, err
	}
	h.keys.CompactRevision = max(h.keys.CompactRevision, 0)
	sum := fnv.New64a()
	err = lease.Export(from, func(l lease.Record) error {
		_, err := fmt.Fprintln(sum, l.ID, max(l.TTL, 1))
		return err
	})
	if h.leases = sum.Sum64(); err != nil {
		return h, err
	}
	h.auth, err = auth.ReadSum(from)
	return h, err
}
