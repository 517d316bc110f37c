package timeline

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/disk/storage"
	"github.com/rungkv/rung/modules/server/internal/state/auth"
	"github.com/rungkv/rung/modules/server/internal/state/backup"
	"github.com/rungkv/rung/modules/server/internal/state/lease"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// unknownTTL is for a lease that a key names and that the backup has not recorded. Such a lease began
// and ended while no member's journal had it, so it was a short one.
const unknownTTL = 60

// Point is a state of the cluster that a backup holds. It implements [backup.Contents].
type Point struct {
	Timeline Timeline
	Revision int64
	// Time is the last that was recorded before the point. It is zero with BeforeSnapshot.
	Time time.Time
	// BeforeSnapshot says that the point is in the history within a timeline's oldest snapshot.
	// The leases and users are then that snapshot's.
	BeforeSnapshot bool
	// Incomplete says that leases and users may have changed shortly before the point, unrecorded.
	Incomplete bool
	// Bytes is about how much is read on the way there, uncompressed.
	Bytes int64

	backup   Backup
	snapshot Header
	// The point follows so many records of the segment with the sequence of last.
	last            Header
	records         int
	compacted       int64
	parts, segments []listed

	// These are known once the history has been read.
	leases map[int64]int64
	auth   auth.State
}

// History implements [backup.Contents]. A change is valid only during its visit, and progress may be nil.
func (p *Point) History(ctx context.Context, progress backup.Progress, visit func(mvcc.Change) error) (revision, compacted int64, err error) {
	p.leases, p.auth = map[int64]int64{}, auth.State{}
	// The snapshot's own segment is read first, since the parts name it.
	files := slices.Concat(p.segments[:1], p.parts, p.segments[1:])
	var before Header
	var done int64
	err = p.backup.readFiles(ctx, files, func(f opened) error {
		switch {
		case f.err != nil:
			return f.err
		case before.IsZero():
			before = f.header
			return p.snapshot.follows(before)
		}
		if err := f.header.follows(before); err != nil {
			return err
		}
		left := allRecords
		if f.header.Sequence > p.snapshot.Sequence {
			if before = f.header; before.Sequence == p.last.Sequence {
				left = p.records
			}
		}
		err := visitRecords(f.name, f.records, func(r *record) error {
			if left--; left < 0 || p.passed(r) {
				return errEnough
			}
			if r.isChange() && r.change.Revision <= p.Revision {
				return visit(r.change)
			}
			p.apply(r)
			return nil
		})
		if done += int64(len(f.records)); progress != nil {
			progress(done, p.Bytes)
		}
		if errors.Is(err, errEnough) {
			return nil
		}
		return err
	})
	if err == nil && p.last.Sequence > p.snapshot.Sequence && before.digest != p.last.digest {
		err = FileError{before.Name, "has changed while it was read"}
	}
	if err != nil {
		return 0, 0, p.explain(ctx, err)
	}
	if gaps, _ := p.Gaps(); len(gaps) > 0 {
		return p.Revision, gaps[len(gaps)-1].End, nil
	}
	return p.Revision, p.compacted, nil
}

// WholeAfter returns the revision after which [Point.History] lacks no change.
func (p *Point) WholeAfter() int64 { return p.snapshot.Compacted }

// passed reports whether a record begins a revision of which the timeline has only a part.
func (p *Point) passed(r *record) bool {
	return !p.BeforeSnapshot && r.isChange() && r.change.Revision > p.Revision
}

func (p *Point) apply(r *record) {
	switch r.kind {
	case grantKind:
		p.leases[r.lease.ID] = r.lease.TTL
	case revocationKind:
		delete(p.leases, r.lease.ID)
	case noLeasesKind:
		clear(p.leases)
	case authKind:
		p.auth.Apply(r.auth)
	case noAuthKind:
		p.auth = auth.State{}
	}
}

// Gaps implements [backup.Contents].
func (p *Point) Gaps() (gaps []mvcc.Gap, compacted int64) {
	return slices.DeleteFunc(slices.Clone(p.snapshot.Snapshot.Gaps), func(g mvcc.Gap) bool { return g.End <= p.compacted || g.End > p.Revision }), p.compacted
}

// HasGaps reports whether the point has history from before a gap in its revisions.
func (p *Point) HasGaps() bool {
	gaps, _ := p.Gaps()
	return len(gaps) > 0
}

// Leases implements [backup.Contents].
func (p *Point) Leases(_ context.Context, visit func(lease.Record) error) error {
	for _, id := range slices.Sorted(maps.Keys(p.leases)) {
		if err := visit(lease.Record{ID: id, TTL: p.leases[id]}); err != nil {
			return err
		}
	}
	return nil
}

// Auth implements [backup.Contents].
func (p *Point) Auth(context.Context) (auth.State, error) { return p.auth, nil }

// Digest is the same for equal states of one timeline, however they were asked for. It is known
// once the history has been read.
func (p *Point) Digest() [sha256.Size]byte {
	var state Records
	_ = p.Leases(context.Background(), func(l lease.Record) error { // neither can fail
		state.AddLease(lease.Change{Record: l})
		return nil
	})
	state.ReplaceAuth(p.auth)
	return sha256.Sum256(fmt.Appendf(state.data, "%s %d %d", p.snapshot.ID, p.Revision, p.compacted))
}

// Restore is [backup.Restore]. It also removes what the cluster has compacted since the snapshot,
// which could exceed the quota, and leaves no key with a lease that would never end.
func (p *Point) Restore(ctx context.Context, to backend.Backend, how backup.Revisions, progress backup.Progress) (mvcc.Summary, error) {
	store, err := backup.Restore(ctx, p, to, how, progress)
	if err == nil && p.compacted > p.snapshot.Compacted {
		store, err = mvcc.CompleteCompaction(ctx, to)
	}
	if err != nil {
		return store, err
	}
	return store, storage.Write(to, func(b backend.Batch) error {
		ids, err := mvcc.ReadLeaseIDs(b)
		for _, id := range ids {
			if _, known := p.leases[id]; !known && err == nil {
				err = lease.Import(b, lease.Record{ID: id, TTL: unknownTTL})
			}
		}
		return err
	})
}
