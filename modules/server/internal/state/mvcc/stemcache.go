package mvcc

import (
	"bytes"
	"sync"

	"github.com/tidwall/btree"
)

const (
	stemCacheBytes = 32 << 20
	// minCachedSiblings is how many long keys must share a stem to be cached.
	minCachedSiblings = 16
)

// sibling is a long key among those with its stem.
type sibling struct {
	suffix string
	// live says whether the key has existed since the revision changed.
	live    bool
	changed int64
}

func newSibling(suffix string, h *head) sibling {
	if h.live() {
		return sibling{suffix, true, h.created}
	}
	return sibling{suffix, false, h.at.revision}
}

func newSiblingTree() *btree.BTreeG[sibling] {
	return btree.NewBTreeGOptions(func(a, b sibling) bool { return a.suffix < b.suffix }, btree.Options{NoLocks: true})
}

func siblingCost(suffixSize int) int {
	const overhead = 64
	return suffixSize + overhead
}

// stemCache keeps in order the long keys that share a stem, which Keys holds in
// the order of their hashes.
//
// A batch's changes enter the cache before its view is published. So an entry
// has every key of every view, except those that compaction has removed.
type stemCache struct {
	mu      sync.Mutex
	entries map[string]*stemEntry
	bytes   int
	// changed is the last revision that created or deleted a long key.
	changed int64
	// compacted is the revision below which keys may have been removed.
	compacted int64
}

// stemEntry collects changes from the time that it is reserved, and serves reads
// once it is filled.
type stemEntry struct {
	stem   string
	sorted *btree.BTreeG[sibling]
	bytes  int
	filled bool
}

// longKeyChange gives a long key's new head, which is noHead if it is removed.
type longKeyChange struct {
	key  []byte
	head *head
}

func (c longKeyChange) sibling() sibling { return newSibling(string(c.key[stemSize:]), c.head) }

// noteLongKey is told of each key that is created, deleted or removed.
func (w *Writer) noteLongKey(key []byte, h *head) {
	if isLong(key) {
		w.longKeys = append(w.longKeys, longKeyChange{key, h})
	}
}

// cachedSiblings returns the long keys of a stem for a read at revision, or nil.
func (r *reader) cachedSiblings(prefix []byte, revision int64) *btree.BTreeG[sibling] {
	sorted := r.cache.stems.get(prefix, revision)
	if sorted == nil {
		return nil
	}
	for _, change := range r.longKeys {
		if change.head.stored() && bytes.HasPrefix(change.key, prefix) {
			sorted.Set(change.sibling())
		}
	}
	return sorted
}

// get returns a copy-on-write copy of an entry, or nil.
func (c *stemCache) get(prefix []byte, revision int64) *btree.BTreeG[sibling] {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e := c.entries[string(prefix)]; e != nil && e.filled && revision >= c.compacted {
		return e.sorted.Copy()
	}
	return nil
}

// reserve starts an entry that the caller must fill from a state at revision. It
// returns nil if there is an entry already, or if that state lacks a change.
func (c *stemCache) reserve(prefix []byte, revision int64) *stemEntry {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.changed > revision || c.entries[string(prefix)] != nil {
		return nil
	}
	if c.entries == nil {
		c.entries = map[string]*stemEntry{}
	}
	e := &stemEntry{stem: string(prefix), sorted: newSiblingTree()}
	c.entries[e.stem] = e
	c.grow(e, stemSize)
	return e
}

// fill completes what reserve returned, or drops it if siblings is empty.
func (c *stemCache) fill(e *stemEntry, siblings []storedSibling) {
	if e == nil {
		return
	}
	// The tree is built outside the lock, which the writer needs.
	sorted, size := newSiblingTree(), 0
	for _, sib := range siblings {
		sorted.Set(newSibling(sib.suffix, sib.head))
		size += siblingCost(len(sib.suffix))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.entries[e.stem] != e:
	case len(siblings) == 0:
		c.drop(e)
	default:
		for _, newer := range e.sorted.Items() {
			if _, replaced := sorted.Set(newer); replaced {
				size -= siblingCost(len(newer.suffix))
			}
		}
		e.sorted, e.filled = sorted, true
		c.grow(e, size)
	}
}

// update takes in the changes of a batch that has the given compaction revision.
func (c *stemCache) update(changes []longKeyChange, compactRevision int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, change := range changes {
		e, sib := c.entries[string(stem(change.key))], change.sibling()
		if change.head.stored() {
			c.changed = sib.changed
			if e != nil {
				if _, replaced := e.sorted.Set(sib); !replaced {
					c.grow(e, siblingCost(len(sib.suffix)))
				}
			}
			continue
		}
		c.compacted = compactRevision
		// Until an entry is filled, it needs the deletion to outweigh an older put.
		if e != nil && e.filled {
			if _, found := e.sorted.Delete(sib); found {
				c.grow(e, -siblingCost(len(sib.suffix)))
			}
		}
	}
}

// grow accounts for a change in e's size, and makes room for it.
func (c *stemCache) grow(e *stemEntry, size int) {
	e.bytes, c.bytes = e.bytes+size, c.bytes+size
	if e.bytes > stemCacheBytes {
		c.drop(e)
	}
	for _, other := range c.entries {
		if c.bytes <= stemCacheBytes {
			return
		}
		if other != e {
			c.drop(other)
		}
	}
}

func (c *stemCache) drop(e *stemEntry) {
	delete(c.entries, e.stem)
	c.bytes -= e.bytes
}
