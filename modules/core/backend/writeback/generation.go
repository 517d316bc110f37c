package writeback

import (
	"slices"

	"github.com/rungkv/rung/modules/core/backend"
)

// rowOverhead is about what a row takes besides its record, while it is loaded too.
const rowOverhead = 64

// generation is the rows of an arena up to a place. It never changes once a batch has
// committed it, and the next batch extends a fork.
type generation struct {
	arena *arena
	// tables is indexed by [backend.Table].
	tables []table
	end    place
	// rows counts the rows, and size is their memory.
	rows, size int
}

func newGeneration() *generation { return &generation{arena: newArena()} }

// extensible reports whether a fork may be written to. It may not once a batch that was
// discarded has left rows in the arena.
func (g *generation) extensible() bool { return g.end == g.arena.end }

func (g *generation) fork() *generation {
	fork := *g
	fork.tables = slices.Clone(g.tables)
	return &fork
}

func (g *generation) add(row backend.Row) {
	if missing := int(row.Table) + 1 - len(g.tables); missing > 0 {
		g.tables = append(g.tables, make([]table, missing)...)
	}
	g.tables[row.Table].add(g.arena, row)
	g.rows++
	g.end, g.size = g.arena.end, g.arena.size+g.rows*rowOverhead
}

// repeat adds the rows of another generation, in their order, from a number on.
func (g *generation) repeat(other *generation, from int) {
	for _, p := range other.arena.starts[from:other.rows] {
		g.add(other.arena.at(p).row())
	}
}

// find returns a key's last row. A nil generation has none.
func (g *generation) find(t backend.Table, key []byte) (row backend.Row, found bool) {
	if g == nil || int(t) >= len(g.tables) {
		return backend.Row{}, false
	}
	p := g.tables[t].find(g.arena, key, g.end)
	if p == nowhere {
		return backend.Row{}, false
	}
	return g.arena.at(p).row(), true
}

// sortedRows returns each key's last row, for a [backend.Loader].
func (g *generation) sortedRows() []backend.Row {
	keys := 0
	for _, t := range g.tables {
		keys += len(t.run) + len(t.newest)
	}
	rows := make([]backend.Row, 0, keys)
	for t := range g.tables {
		all := g.lists(nil, backend.Table(t))
		all.seek(nil)
		for least := all.least(); least != nil; least = all.least() {
			rows = append(rows, least.row)
			all.skip(least.row.Key)
		}
	}
	return rows
}
