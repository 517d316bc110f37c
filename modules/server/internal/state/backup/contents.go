package backup

import (
	"context"

	"github.com/rungkv/rung/modules/server/internal/state/auth"
	"github.com/rungkv/rung/modules/server/internal/state/lease"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// History visits every change in order, and returns the store's revision and its
// compaction revision, which is zero if there is none.
func (r *Reader) History(ctx context.Context, progress Progress, visit func(mvcc.Change) error) (revision, compacted int64, err error) {
	w := r.file.Walk()
	revision, err = r.history(ctx, w, func(c mvcc.Change) error {
		progress(w.Entered(), r.file.Size())
		return visit(c)
	})
	return revision, r.compacted, err
}

// Leases visits every lease.
func (r *Reader) Leases(ctx context.Context, visit func(lease.Record) error) error {
	return r.leases(ctx, r.file.Walk(), visit)
}

// Auth returns the users and roles.
func (r *Reader) Auth(ctx context.Context) (auth.State, error) { return r.auth(ctx, r.file.Walk()) }
