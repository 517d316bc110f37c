package writeback

import (
	"bytes"

	"github.com/rungkv/rung/modules/core/backend"
)

// list walks one sorted list of a table's rows in a generation.
type list struct {
	in    *generation
	table *table
	// ids is nil for the table's run, and otherwise one list of hashed.
	ids    []keyID
	hashed sorted

	at int
	// row has no key past the end.
	row backend.Row
}

// lists are walked together. Of two rows with one key, the earlier list has the newer.
type lists []list

// lists appends those of a table. A nil generation has none.
func (g *generation) lists(to lists, id backend.Table) lists {
	if g == nil || int(id) >= len(g.tables) || len(g.tables[id].run) == 0 {
		return to
	}
	t := &g.tables[id]
	hashed := t.sorted(g.arena)
	for _, ids := range [...][]keyID{hashed.long, hashed.short} {
		if len(ids) > 0 {
			to = append(to, list{in: g, table: t, ids: ids, hashed: hashed})
		}
	}
	return append(to, list{in: g, table: t})
}

// moveTo stops on the first row of the generation from a position on.
func (l *list) moveTo(at int) {
	l.at, l.row = at, backend.Row{}
	if l.ids == nil {
		if at < len(l.table.run) {
			l.row = l.in.arena.at(l.table.run[at]).row()
		}
		return
	}
	for ; l.at < len(l.ids); l.at++ {
		if id := l.ids[l.at]; int(id) < len(l.table.newest) {
			l.row = l.in.arena.at(l.table.before(l.in.arena, id, l.in.end)).row()
			return
		}
	}
}

func (ls lists) seek(key []byte) {
	for i := range ls {
		if l := &ls[i]; l.ids == nil {
			l.moveTo(l.table.searchRun(l.in.arena, key))
		} else {
			l.moveTo(l.hashed.search(l.in.arena, l.ids, key))
		}
	}
}

// least returns the list with the least key, or nil if all have ended.
func (ls lists) least() (least *list) {
	for i := range ls {
		if l := &ls[i]; l.row.Key != nil && (least == nil || bytes.Compare(l.row.Key, least.row.Key) < 0) {
			least = l
		}
	}
	return least
}

// skip moves on every list that is at key.
func (ls lists) skip(key []byte) {
	for i := range ls {
		if l := &ls[i]; bytes.Equal(l.row.Key, key) {
			l.moveTo(l.at + 1)
		}
	}
}
