package mvcc

import (
	"context"
	"slices"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/format/tables"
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
	// For a batch: there were too many to keep. See [Writer.forget].
	forgot bool
	// For a batch: the long keys that it has created, deleted or removed.
	longKeys []longKeyChange
}

func readHead(src backend.Reader, key []byte) (*head, error) {
	value, found, err := src.Get(tables.Keys, indexKey(key))
	if err != nil || !found {
		return noHead, err
	}
	return parseHead(key, value)
}

// head returns key's newest change, or noHead. Its value may be unread.
func (r *reader) head(key []byte) (*head, error) {
	if h := r.headInMemory(key); h != nil {
		return h, nil
	}
	return readHead(r.src, key)
}

// headInMemory returns nil if key's head must be read from the backend.
func (r *reader) headInMemory(key []byte) *head {
	if h := r.changed[string(key)]; h != nil {
		return h
	}
	if h := r.cache.get(key); h != nil && h.at.revision <= r.Revision {
		return h
	}
	return nil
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
	h = &head{item: it, depth: h.depth, trail: h.trail, recent: h.recent}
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
	if !needValue {
		if l := h.lookupAt(revision); !l.pending() && l.existed {
			return item{meta: l.meta, key: key}, nil
		}
	}
	past := history{src: r.src}
	defer past.close(&err)
	at, err := past.linkAt(h, revision)
	if err != nil || at == (link{}) {
		return item{}, err
	}
	return readItem(r.src, at)
}

// cacheSample is how many items in a row must miss the cache before those after them skip it.
const cacheSample = 32

// readValues gives every item its value. It reads History in order, so that
// neighbouring rows share the engine's work.
func (r *reader) readValues(ctx context.Context, items []item) (err error) {
	for part := range slices.Chunk(items, cancelCheckRows) {
		// The cache has few values of a cold or an old list, and each miss costs time.
		sample := part[:min(len(part), cacheSample)]
		r.cache.lendValues(sample)
		if slices.ContainsFunc(sample, func(it item) bool { return it.hasValue() }) {
			r.cache.lendValues(part[len(sample):])
		}
	}
	unread := make([]*item, 0, len(items))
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

// keyArena copies keys into a few large allocations.
type keyArena []byte

func (a *keyArena) copy(key []byte) []byte {
	const maxBlock = 32 << 10
	if len(key) > cap(*a)-len(*a) {
		*a = make([]byte, 0, max(len(key), min(4*cap(*a), maxBlock)))
	}
	start := len(*a)
	*a = append(*a, key...)
	return slices.Clip((*a)[start:])
}

// roomForOne doubles a full slice. append grows a large one by a quarter, and so
// copies and clears a long list five times over.
func roomForOne[T any](s []T) []T {
	if len(s) < cap(s) {
		return s
	}
	return slices.Grow(s, len(s)+1)
}

// itemList collects items, with copies of their keys.
type itemList struct {
	items []item
	keys  keyArena
}

func (l *itemList) add(key []byte, m meta) {
	l.items = append(roomForOne(l.items), item{meta: m, key: l.keys.copy(key)})
}
