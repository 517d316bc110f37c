package mvcc

import (
	"bytes"
	"context"
	"slices"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/layout"
)

// reader reads one state of the store: a published view, which many goroutines
// share, or the batch of a [Writer].
type reader struct {
	state
	src   backend.Reader
	cache *cache

	// For a view: the cache's generation at publication, and recent counts.
	generation uint64
	counts     *countMemo

	// For a batch: the heads that it has changed. A removed one is noHead.
	changed map[string]*head
}

func readHead(src backend.Reader, key []byte) (*head, error) {
	value, found, err := src.Get(layout.Keys, indexKey(key))
	if err != nil || !found {
		return noHead, err
	}
	return parseHead(key, value)
}

// head returns key's newest change, or noHead. Its value may be unread.
func (r *reader) head(key []byte) (*head, error) {
	if h := r.changed[string(key)]; h != nil {
		return h, nil
	}
	if h := r.cache.get(key); h != nil && h.at.revision <= r.Revision {
		return h, nil
	}
	return readHead(r.src, key)
}

// withValue returns h, or a copy of it, with its value read.
func (r *reader) withValue(h *head) (*head, error) {
	if h.hasValue() {
		return h, nil
	}
	it, err := readItem(r.src, h.at)
	if err != nil {
		return nil, err
	}
	h = &head{item: it, depth: h.depth, trail: h.trail}
	if r.changed == nil {
		r.cache.offer(h, r.generation)
	}
	return h, nil
}

// get returns key as it was at revision. It is not live if it did not exist.
func (r *reader) get(key []byte, revision int64, needValue bool) (it item, err error) {
	h, err := r.head(key)
	if err != nil {
		return item{}, err
	}
	if h.at.revision <= revision {
		if needValue {
			if h, err = r.withValue(h); err != nil {
				return item{}, err
			}
		}
		return h.item, nil
	}
	past := history{src: r.src}
	defer past.close(&err)
	at, err := past.linkAt(h.meta, revision)
	if err != nil || at == (link{}) {
		return item{}, err
	}
	return readItem(r.src, at)
}

// keyVisitor is told of one key, which is valid only during the call. It
// returns false to end the scan.
type keyVisitor func(key []byte, m meta) (bool, error)

// scanHeads visits, in key order, the newest change of every key in span,
// deleted keys included.
func (r *reader) scanHeads(ctx context.Context, span Span, past *history, visit keyVisitor) (err error) {
	if span.Empty() {
		return nil
	}
	lower, upper := span.indexBounds()
	c := r.src.Cursor(layout.Keys, lower, upper)
	defer closeCursor(c, &err)

	// Long keys with one stem are adjacent, but in the order of their hashes.
	var siblings []item
	for n := 1; c.Next(); n++ {
		if n%cancelCheckRows == 0 && ctx.Err() != nil {
			return ctx.Err()
		}
		key, f := c.Key(), fields{rest: c.Value()}
		m := f.meta(f.link())
		if f.bad {
			return malformedHead(key)
		}
		if len(siblings) > 0 && !bytes.Equal(stem(key), stem(siblings[0].key)) {
			if more, err := visitSorted(siblings, visit); err != nil || !more {
				return err
			}
			siblings = siblings[:0]
		}
		switch {
		case isLong(key):
			whole, err := past.row(m.at)
			if err != nil {
				return err
			}
			if span.Contains(whole.key) {
				siblings = append(siblings, item{meta: m, key: bytes.Clone(whole.key)})
			}
		case len(key) < stemSize || span.Contains(key):
			if more, err := visit(key, m); err != nil || !more {
				return err
			}
		}
	}
	_, err = visitSorted(siblings, visit)
	return err
}

func compareKeys(a, b item) int { return bytes.Compare(a.key, b.key) }

func visitSorted(items []item, visit keyVisitor) (bool, error) {
	slices.SortFunc(items, compareKeys)
	for _, it := range items {
		if more, err := visit(it.key, it.meta); err != nil || !more {
			return false, err
		}
	}
	return true, nil
}

// scan visits, in order, the keys in span that existed at revision.
func (r *reader) scan(ctx context.Context, span Span, revision int64, visit keyVisitor) (err error) {
	past := history{src: r.src}
	defer past.close(&err)
	return r.scanHeads(ctx, span, &past, func(key []byte, newest meta) (bool, error) {
		m, err := past.metaAt(newest, revision)
		if err != nil || !m.live() {
			return true, err
		}
		return visit(key, m)
	})
}

// readValues gives every item its value. It reads History in order, so that
// neighbouring rows share the engine's work.
func (r *reader) readValues(ctx context.Context, items []item) (err error) {
	for part := range slices.Chunk(items, cancelCheckRows) {
		r.cache.lendValues(part)
	}
	var unread []*item
	size := 0
	for i := range items {
		if it := &items[i]; !it.hasValue() {
			unread = append(unread, it)
			size += it.size
		}
	}
	slices.SortFunc(unread, func(a, b *item) int { return a.at.compare(b.at) })

	past := history{src: r.src}
	defer past.close(&err)
	values := make([]byte, 0, size)
	for n, it := range unread {
		if n%cancelCheckRows == 0 && ctx.Err() != nil {
			return ctx.Err()
		}
		stored, err := past.row(it.at)
		if err != nil {
			return err
		}
		start := len(values)
		if values, err = stored.appendValue(values); err != nil {
			return err
		}
		it.value = slices.Clip(values[start:])
	}
	return nil
}

// itemList collects items, copying their keys into a few large allocations.
type itemList struct {
	items []item
	keys  []byte
}

func (l *itemList) add(key []byte, m meta) {
	const maxBlock = 32 << 10
	if len(key) > cap(l.keys)-len(l.keys) {
		l.keys = make([]byte, 0, max(len(key), min(4*cap(l.keys), maxBlock)))
	}
	start := len(l.keys)
	l.keys = append(l.keys, key...)
	l.items = append(l.items, item{meta: m, key: slices.Clip(l.keys[start:])})
}
