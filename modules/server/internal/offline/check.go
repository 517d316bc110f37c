package offline

import (
	"context"
	"errors"
	"fmt"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/state/auth"
	"github.com/rungkv/rung/modules/server/internal/state/lease"
	"github.com/rungkv/rung/modules/server/internal/state/migration"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// lookupEvery is how many rows pass between lookups of one. A lookup reads parts of
// an engine's files that a cursor does not, such as filters.
const lookupEvery = 64

// checkState reads every row, which makes the engine verify its checksums, and
// decodes the history, the leases, the users and the roles.
func checkState(ctx context.Context, view backend.View) error {
	for _, t := range migration.Schema().Tables() {
		if err := checkTable(ctx, view, t.ID); err != nil {
			return fmt.Errorf("table %s cannot be read; if it is damaged, replace this member or restore a backup: %w", t.Name, err)
		}
	}
	_, err := auth.Export(view)
	return errors.Join(err,
		lease.Export(view, func(lease.Record) error { return nil }),
		mvcc.Scan(ctx, view, mvcc.WithValues, func(mvcc.Change) error { return nil }))
}

func checkTable(ctx context.Context, view backend.View, t backend.Table) (err error) {
	rows := view.Cursor(t, nil, nil)
	defer func() { err = errors.Join(err, rows.Close()) }()
	for n := 0; rows.Next(); n++ {
		_ = rows.Value() // an engine may read it only on demand
		if n%lookupEvery != 0 {
			continue
		}
		_, found, err := view.Get(t, rows.Key())
		if err == nil && !found {
			err = fmt.Errorf("row %.100x is listed but cannot be found", rows.Key())
		}
		if err = errors.Join(err, ctx.Err()); err != nil {
			return err
		}
	}
	return nil
}
