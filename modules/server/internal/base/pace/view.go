package pace

import "github.com/rungkv/rung/modules/core/backend"

// stepRows is how many rows a cursor passes between looks at the clock.
const stepRows = 16

// View returns v with cursors that take p's steps as they advance.
func (p *Pacer) View(v backend.View) backend.View { return view{v, p} }

type view struct {
	backend.View
	pacer *Pacer
}

func (v view) Cursor(t backend.Table, lower, upper []byte) backend.Cursor {
	return &cursor{Cursor: v.View.Cursor(t, lower, upper), pacer: v.pacer}
}

type cursor struct {
	backend.Cursor
	pacer *Pacer
	rows  int
}

func (c *cursor) Next() bool {
	if c.rows++; c.rows%stepRows == 0 {
		c.pacer.Step()
	}
	return c.Cursor.Next()
}
