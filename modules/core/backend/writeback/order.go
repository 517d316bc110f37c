package writeback

import (
	"bytes"
	"slices"
	"sort"
	"sync"
	"sync/atomic"
)

// order keeps a table's hashed keys sorted, for all its copies.
type order struct {
	mu    sync.Mutex
	known sorted
}

// sorted has the first hashed keys of a table in two sorted lists, and never changes.
// New keys join the short list, so that a cursor after each write does not copy them all.
type sorted struct {
	long, short []keyID
	// newest is that of the table, for as many keys.
	newest []uint64
}

func (s *sorted) key(a *arena, id keyID) []byte {
	return a.at(place(atomic.LoadUint64(&s.newest[id]))).key()
}

// search returns the number of keys in a list that are below key.
func (s *sorted) search(a *arena, list []keyID, key []byte) int {
	return sort.Search(len(list), func(i int) bool { return bytes.Compare(s.key(a, list[i]), key) >= 0 })
}

// sorted returns all of t's hashed keys, and perhaps later ones.
func (t *table) sorted(a *arena) sorted {
	if t.order == nil {
		return sorted{}
	}
	t.order.mu.Lock()
	defer t.order.mu.Unlock()
	s := &t.order.known
	from := len(s.newest)
	if from >= len(t.newest) {
		return *s
	}
	s.newest = t.newest
	s.short = s.merge(a, s.short, s.sortFrom(a, from))
	// That costs each key about as much as a cursor pays for a copy of the short list.
	if len(s.short)*len(s.short) > 16*len(s.long) {
		s.long, s.short = s.merge(a, s.long, s.short), nil
	}
	return *s
}

// sortFrom sorts the keys from an ID on.
func (s *sorted) sortFrom(a *arena, from int) []keyID {
	type named struct {
		key []byte
		id  keyID
	}
	keys, ids := make([]named, len(s.newest)-from), make([]keyID, len(s.newest)-from)
	for i := range keys {
		keys[i] = named{s.key(a, keyID(from+i)), keyID(from + i)}
	}
	slices.SortFunc(keys, func(a, b named) int { return bytes.Compare(a.key, b.key) })
	for i := range keys {
		ids[i] = keys[i].id
	}
	return ids
}

// merge returns the keys of two lists in order. It looks at few of the first list's.
func (s *sorted) merge(a *arena, many, few []keyID) []keyID {
	if len(many) == 0 {
		return few
	}
	all := make([]keyID, 0, len(many)+len(few))
	for _, id := range few {
		below := s.search(a, many, s.key(a, id))
		all, many = append(append(all, many[:below]...), id), many[below:]
	}
	return append(all, many...)
}
