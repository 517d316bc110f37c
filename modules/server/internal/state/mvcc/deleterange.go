package mvcc

import (
	"bytes"
	"maps"
	"slices"

	"github.com/rungkv/rung/modules/server/internal/format/tables"
)

// cursorKeys is the number of adjacent keys from which one cursor reads their
// heads faster than a lookup for each.
const cursorKeys = 16

// adjacentHeads returns the head of each key. The keys are in order, and no
// other live key lies between them.
func (r *reader) adjacentHeads(keys [][]byte) (heads []*head, err error) {
	heads = make([]*head, len(keys))
	next := func(key []byte) (*head, error) { return readHead(r.src, key) }
	if len(keys) >= cursorKeys {
		lower, upper := Span{keys[0], keyAfter(keys[len(keys)-1])}.indexBounds()
		c := r.src.Cursor(tables.Keys, lower, upper)
		defer closeCursor(c, &err)
		next = func(key []byte) (*head, error) {
			name := indexKey(key)
			if c.Next() && bytes.Equal(c.Key(), name) || c.Seek(name) && bytes.Equal(c.Key(), name) {
				return parseHead(key, c.Value())
			}
			return noHead, nil
		}
	}
	for i, key := range keys {
		if heads[i] = r.headInMemory(key); heads[i] == nil {
			if heads[i], err = next(key); err != nil {
				return nil, err
			}
		}
	}
	return heads, nil
}

// expectChanges makes room for a large command at once, which spares growing
// step by step.
func (w *Writer) expectChanges(count int) {
	w.events, w.uncounted = slices.Grow(w.events, count), slices.Grow(w.uncounted, count)
	if count > max(maxSpareHeads, len(w.heads)) {
		grown := make(map[string]*head, len(w.heads)+count)
		maps.Copy(grown, w.heads)
		w.heads, w.changed = grown, grown
	}
}
