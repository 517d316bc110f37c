package mvcc

import (
	"bytes"
	"context"

	"go.etcd.io/etcd/api/v3/mvccpb"
)

// A page of [Store.Page] ends at this size, or after so many keys, selected or not.
const (
	pageBytes = 1 << 20
	pageKeys  = 32 << 10
	// pageKeysExpected is how many keys the scan looks up at a time.
	pageKeysExpected = 1024
)

// Page returns the first of span's keys that existed at a revision and are selected, and
// where the next page starts, or nil. Revision zero is the newest. The keys' bytes are
// shared and must not be modified.
func (s *Store) Page(ctx context.Context, span Span, revision int64, selected func(key []byte) bool) (kvs []*mvccpb.KeyValue, next []byte, err error) {
	v, err := s.acquire()
	if err != nil {
		return nil, nil, err
	}
	defer v.release()
	if revision, err = v.resolve(revision); err != nil {
		return nil, nil, err
	}
	var list itemList
	size, seen := 0, 0
	err = v.scanFirst(ctx, span, revision, pageKeysExpected, func(key []byte, m meta) (bool, error) {
		if seen++; size >= pageBytes || seen > pageKeys {
			next = bytes.Clone(key)
			return false, nil
		}
		if selected(key) {
			list.add(key, m)
			size += len(key) + m.size + pieceRowBytes
		}
		return true, nil
	})
	if err == nil {
		err = v.readValues(ctx, list.items)
	}
	if err != nil {
		return nil, nil, err
	}
	return keyValues(list.items), next, nil
}

// ExistedSince reports whether a key existed at a revision or at any later one. It may miss
// a key whose deletion has been compacted.
func (s *Store) ExistedSince(key []byte, revision int64) (bool, error) {
	v, err := s.acquire()
	if err != nil {
		return false, err
	}
	defer v.release()
	h, err := v.head(key)
	return err == nil && (h.live() || h.at.revision > revision), err
}

// GapAround returns the gap that a revision is inside, if the store remembers one.
func (s *Store) GapAround(revision int64) (gap Gap, found bool) {
	if g := s.current.Get().gaps.around(revision); g != nil {
		return g.Gap, true
	}
	return Gap{}, false
}
