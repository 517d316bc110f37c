package backup

import (
	"context"
	"fmt"
	"slices"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/disk/boltfile"
	"github.com/rungkv/rung/modules/server/internal/disk/storage"
	"github.com/rungkv/rung/modules/server/internal/state/auth"
	"github.com/rungkv/rung/modules/server/internal/state/lease"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

const (
	// A batch ends when it holds this many bytes, counting rowOverhead for each row.
	batchBytes  = 4 << 20
	rowOverhead = 128
)

// Revisions says how a restored store goes on from the backup's last revision. The
// zero value goes on from exactly there, in the form of the first release.
type Revisions struct {
	// Bump, if not nil, returns by how much to raise a revision. The store is compacted
	// there, so that no client sees a revision go back or misses an event unawares.
	Bump func(revision int64) uint64
	// KeepGaps stores the backup's gaps, instead of compacting at the end of the last.
	KeepGaps bool
	// Jump makes the store leave a gap when it applies its first command.
	Jump bool
}

// Restore fills an empty backend with the keys, leases and auth state. Equal backups
// give equal rows. It does not sync, and after an error the caller discards the backend.
func (r *Reader) Restore(ctx context.Context, to backend.Backend, how Revisions, progress Progress) (mvcc.Summary, error) {
	w := r.file.Walk()
	importer := mvcc.NewImporter(to)
	defer importer.Abort()
	revision, err := r.history(ctx, w, func(c mvcc.Change) error {
		if progress != nil {
			progress(w.Entered(), r.file.Size())
		}
		return importer.Add(c)
	})
	if err != nil {
		return mvcc.Summary{}, err
	}
	compacted, gaps, bump := r.compacted, []mvcc.Gap(nil), uint64(0)
	if how.KeepGaps && r.HasGaps() {
		compacted, gaps = r.finished, slices.Clone(r.gaps)
	}
	if how.Bump != nil {
		bump = how.Bump(revision)
	}
	if bump > uint64(max(maxBumpedRevision-revision, 0)) {
		return mvcc.Summary{}, fmt.Errorf("cannot bump revision %d by %d: the highest is %d", revision, bump, int64(maxBumpedRevision))
	}
	if bump > 0 {
		revision += int64(bump)
		compacted = revision
	}
	if how.Jump {
		gaps = append(gaps, mvcc.Gap{After: revision})
	}
	store, err := importer.Finish(revision, compacted)
	if err == nil && len(gaps) > 0 {
		err = importer.SetGaps(gaps)
	}
	if err != nil {
		return mvcc.Summary{}, err
	}
	return store, r.restoreLeasesAndAuth(ctx, w, to)
}

func (r *Reader) restoreLeasesAndAuth(ctx context.Context, w *boltfile.Walk, to backend.Backend) error {
	var pending []lease.Record
	flush := func(b backend.Batch) error {
		for _, l := range pending {
			if err := lease.Import(b, l); err != nil {
				return err
			}
		}
		pending = pending[:0]
		return nil
	}
	err := r.leases(ctx, w, func(l lease.Record) error {
		if pending = append(pending, l); len(pending) < batchBytes/rowOverhead {
			return nil
		}
		return storage.Write(to, flush)
	})
	if err != nil {
		return err
	}
	if err := storage.Write(to, flush); err != nil {
		return err
	}
	state, err := r.auth(ctx, w)
	if err != nil {
		return err
	}
	return storage.Write(to, func(b backend.Batch) error { return auth.Import(b, state) })
}
