package undo

import (
	"bytes"
	"errors"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/format/row"
)

// finder reads many rows, through one cursor for each table. Rows that are asked
// for in order cost one step of it each, and absent ones nothing.
type finder struct {
	from    backend.Reader
	cursors map[backend.Table]*cursor
}

// cursor is on the first row from sought on, if onRow says that there is one.
type cursor struct {
	backend.Cursor
	sought []byte
	onRow  bool
}

func newFinder(from backend.Reader) finder { return finder{from, map[backend.Table]*cursor{}} }

// find returns the change that makes a row what it is. Its value is valid until the
// next call.
func (f finder) find(t backend.Table, key []byte) row.Change {
	c := f.cursors[t]
	if c == nil {
		c = &cursor{Cursor: f.from.Cursor(t, nil, nil)}
		f.cursors[t] = c
	}
	if c.behind(key) {
		c.onRow = c.Next()
	}
	if c.sought == nil || bytes.Compare(key, c.sought) < 0 || c.behind(key) {
		c.onRow = c.Seek(key)
	}
	if c.sought = append(c.sought[:0], key...); c.onRow && bytes.Equal(c.Key(), key) {
		return row.Change{Table: t, Key: key, Value: c.Value()}
	}
	return row.Change{Table: t, Key: key, Deleted: true}
}

func (c *cursor) behind(key []byte) bool { return c.onRow && bytes.Compare(c.Key(), key) < 0 }

// close reports whether every row was read as it is stored. The finder stays usable.
func (f finder) close() (err error) {
	for _, c := range f.cursors {
		err = errors.Join(err, c.Close())
	}
	clear(f.cursors)
	return err
}
