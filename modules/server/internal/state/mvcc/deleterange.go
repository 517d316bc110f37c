package mvcc

import (
	"bytes"
	"context"
	"encoding/binary"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/server/internal/format/tables"
)

const (
	// cursorKeys is the number of sorted keys from which one cursor reads their
	// heads faster than a lookup for each.
	cursorKeys = 16
	// groupBytes bounds the keys whose heads are read together.
	groupBytes = 16 << 10
	// maxListBytes bounds the keys that a deletion finds in one scan. It is large
	// because each scan among long keys with one stem may read all of those.
	maxListBytes = 16 << 20
)

func (w *Writer) deleteRange(req *pb.DeleteRangeRequest, opts Options) (*pb.DeleteRangeResponse, error) {
	w.done.deletes++
	resp := new(pb.DeleteRangeResponse)
	err := w.visitHeads(NewSpan(req.Key, req.RangeEnd), 0, func(key []byte, old *head) (err error) {
		if req.PrevKv && w.answering(opts, responseBytes(key, old.size)) {
			if old, err = w.withValue(old); err != nil {
				return err
			}
			resp.PrevKvs = append(resp.PrevKvs, old.keyValue())
		}
		resp.Deleted++
		return w.deleteKey(key, old)
	})
	if err != nil {
		return nil, err
	}
	resp.Header = w.header()
	return resp, nil
}

// visitHeads visits, in order, the keys that exist in span, or only those of a lease
// that is not zero. visit may write, and may keep the key.
func (w *Writer) visitHeads(span Span, lease int64, visit func(key []byte, old *head) error) error {
	use := func(keys [][]byte) error {
		heads, err := w.sortedHeads(keys)
		for i := 0; err == nil && i < len(heads); i++ {
			if heads[i].live() {
				err = visit(keys[i], heads[i])
			}
		}
		return err
	}
	if span.Single() && lease == 0 {
		return use([][]byte{span.Start})
	}
	return inGroups(span.Start, func(from []byte, add func([]byte) bool) error {
		return w.scanKeys(context.Background(), Span{from, span.End}, lease, add)
	}, use)
}

// deleteKey deletes a key that exists, and whose head is old.
func (w *Writer) deleteKey(key []byte, old *head) error {
	return w.change(old, item{meta: meta{at: w.nextLink()}, key: key}, false)
}

// inGroups passes to use, in order and a few at a time, all the keys that scan
// finds from a key on. No scan is under way during use, which may therefore write.
// It may keep the keys, but not the slice.
func inGroups(from []byte, scan func(from []byte, add func(key []byte) (more bool)) error, use func(keys [][]byte) error) error {
	for {
		var list keyList
		if err := scan(from, list.add); err != nil {
			return err
		}
		if err := list.groups(use); err != nil || !list.full() {
			return err
		}
		from = KeyAfter(list.last)
	}
}

// keyList holds each key as the length that it shares with the one before it, the
// length of the rest, and the rest.
type keyList struct{ packed, last []byte }

func (l *keyList) full() bool { return len(l.packed) >= maxListBytes }

func (l *keyList) add(key []byte) (more bool) {
	shared := 0
	for shared < min(len(key), len(l.last)) && key[shared] == l.last[shared] {
		shared++
	}
	l.packed = binary.AppendUvarint(binary.AppendUvarint(l.packed, uint64(shared)), uint64(len(key)-shared))
	l.packed, l.last = append(l.packed, key[shared:]...), append(l.last[:shared], key[shared:]...)
	return !l.full()
}

func (l *keyList) groups(use func(keys [][]byte) error) error {
	var group [][]byte
	var key []byte
	size := 0
	for f := (fields{rest: l.packed}); len(f.rest) > 0; {
		key = slices.Concat(key[:f.int()], f.bytes())
		if group, size = append(group, key), size+len(key); size < groupBytes && len(f.rest) > 0 {
			continue
		}
		if err := use(group); err != nil {
			return err
		}
		group, size = group[:0], 0
	}
	return nil
}

// sortedHeads returns the head of each key. The keys are in order.
func (r *reader) sortedHeads(keys [][]byte) (heads []*head, err error) {
	heads = make([]*head, len(keys))
	next := func(key []byte) (*head, error) { return readHead(r.src, key) }
	if len(keys) >= cursorKeys {
		lower, upper := Span{keys[0], KeyAfter(keys[len(keys)-1])}.indexBounds()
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
