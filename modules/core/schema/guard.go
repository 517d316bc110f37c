package schema

import (
	"errors"
	"fmt"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/version"
)

// ErrUndeclared is returned for a write to a table that the schema does not
// have at the version in force.
var ErrUndeclared = errors.New("schema: undeclared table")

// Guard wraps a batch so that it refuses to touch an undeclared table, or to
// put rows in one that is newer than the version in force. That version may
// change during the batch, and is asked for only when a table is newer than
// the first release.
func (s *Schema) Guard(b backend.Batch, inForce func() version.Version) backend.Batch {
	return &guard{Batch: b, schema: s, inForce: inForce}
}

type guard struct {
	backend.Batch
	schema  *Schema
	inForce func() version.Version
}

func (g *guard) Put(table backend.Table, key, value []byte) error {
	t := g.schema.byID[table]
	if t == nil {
		return fmt.Errorf("%w %d", ErrUndeclared, table)
	}
	if t.Since != g.schema.base {
		if at := g.inForce(); at.Less(t.Since) {
			return fmt.Errorf("%w: %s came in %s, and the version in force is %s", ErrUndeclared, t.Name, t.Since, at)
		}
	}
	return g.Batch.Put(table, key, value)
}

func (g *guard) Delete(table backend.Table, key []byte) error {
	if g.schema.byID[table] == nil {
		return fmt.Errorf("%w %d", ErrUndeclared, table)
	}
	return g.Batch.Delete(table, key)
}
