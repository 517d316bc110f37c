package migration

import (
	"context"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/schema"
	"github.com/rungkv/rung/modules/core/version"
)

// Estimate measures a migration, and changes nothing. It tells next the size of each
// row, and passes over the rest of a table if that returns false.
func Estimate(ctx context.Context, r backend.Reader, from, to version.Version, next func(bytes int) bool) (schema.Estimate, error) {
	plan, err := Schema().Plan(from, to)
	if err != nil {
		return schema.Estimate{}, err
	}
	return plan.Estimate(ctx, meteredReader{r, next})
}

type meteredReader struct {
	backend.Reader
	next func(bytes int) bool
}

func (r meteredReader) Cursor(t backend.Table, lower, upper []byte) backend.Cursor {
	return meteredCursor{r.Reader.Cursor(t, lower, upper), r.next}
}

type meteredCursor struct {
	backend.Cursor
	next func(bytes int) bool
}

func (c meteredCursor) Next() bool { return c.Cursor.Next() && c.next(len(c.Key())+len(c.Value())) }
