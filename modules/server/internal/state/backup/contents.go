package backup

import (
	"context"

	"github.com/rungkv/rung/modules/server/internal/state/auth"
	"github.com/rungkv/rung/modules/server/internal/state/lease"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// History implements [Contents]. Progress may be nil.
func (r *Reader) History(ctx context.Context, progress Progress, visit func(mvcc.Change) error) (revision, compacted int64, err error) {
	w := r.file.Walk()
	revision, err = r.history(ctx, w, func(c mvcc.Change) error {
		if progress != nil {
			progress(w.Entered(), r.file.Size())
		}
		return visit(c)
	})
	return revision, r.compacted, err
}

// Gaps implements [Contents].
func (r *Reader) Gaps() (gaps []mvcc.Gap, compacted int64) { return r.gaps, r.finished }

// Leases visits every lease.
func (r *Reader) Leases(ctx context.Context, visit func(lease.Record) error) error {
	return r.leases(ctx, r.file.Walk(), visit)
}

// Auth returns the users and roles.
func (r *Reader) Auth(ctx context.Context) (auth.State, error) { return r.auth(ctx, r.file.Walk()) }
