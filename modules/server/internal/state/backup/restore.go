package backup

import (
	"context"
	"fmt"
	"slices"

	"github.com/rungkv/rung/modules/core/backend"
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

// Contents is what a backup holds, in a file or at a point of a continuous backup.
type Contents interface {
	// History visits every change in order, and returns the store's revision and its
	// compaction revision, which is zero if there is none. It is called first. A store with
	// gaps counts as compacted at the end of the last.
	History(ctx context.Context, progress Progress, visit func(mvcc.Change) error) (revision, compacted int64, err error)
	// Gaps returns those that no compaction has passed, and the true compaction revision.
	Gaps() (gaps []mvcc.Gap, compacted int64)
	Leases(ctx context.Context, visit func(lease.Record) error) error
	Auth(ctx context.Context) (auth.State, error)
}

// Restore is [Restore] from the file.
func (r *Reader) Restore(ctx context.Context, to backend.Backend, how Revisions, progress Progress) (mvcc.Summary, error) {
	return Restore(ctx, r, to, how, progress)
}

// Restore fills an empty backend with the keys, leases and auth state. Equal contents
// give equal rows. It does not sync, and after an error the caller discards the backend.
func Restore(ctx context.Context, from Contents, to backend.Backend, how Revisions, progress Progress) (mvcc.Summary, error) {
	importer := mvcc.NewImporter(to)
	defer importer.Abort()
	revision, compacted, err := from.History(ctx, progress, importer.Add)
	if err != nil {
		return mvcc.Summary{}, err
	}
	gaps, bump := []mvcc.Gap(nil), uint64(0)
	if stored, before := from.Gaps(); how.KeepGaps && len(stored) > 0 {
		compacted, gaps = before, slices.Clone(stored)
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
	return store, restoreLeasesAndAuth(ctx, from, to)
}

func restoreLeasesAndAuth(ctx context.Context, from Contents, to backend.Backend) error {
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
	err := from.Leases(ctx, func(l lease.Record) error {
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
	state, err := from.Auth(ctx)
	if err != nil {
		return err
	}
	return storage.Write(to, func(b backend.Batch) error { return auth.Import(b, state) })
}
