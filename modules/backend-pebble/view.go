package pebble

import (
	"bytes"
	"cmp"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"

	"github.com/rungkv/rung/modules/core/backend"
)

// state is what the views taken between two commits share.
//
// It holds an iterator and not a Pebble snapshot, because closing a
// snapshot runs the compaction picker and waits for any sync of the manifest.
type state struct {
	store   *store
	commits uint64 // the store's count when the state was taken
	shares  atomic.Int32

	mu   sync.RWMutex
	root *pebble.Iterator // only ever cloned
}

// share adds a user, who must call Close.
func (s *state) share() *state {
	s.shares.Add(1)
	return s
}

func (s *state) Close() error {
	if s.shares.Add(-1) > 0 {
		return nil
	}
	return s.swap(nil).Close()
}

func (s *state) swap(root *pebble.Iterator) (old *pebble.Iterator) {
	s.mu.Lock()
	defer s.mu.Unlock()
	old, s.root = s.root, root
	return old
}

func (s *state) iterate(opts *pebble.IterOptions) (*pebble.Iterator, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.root.Clone(pebble.CloneOptions{IterOptions: opts})
}

// isLatest reports whether no commit has begun since the state was taken.
func (s *state) isLatest() bool { return s.commits%2 == 0 && s.commits == s.store.commits.Load() }

func (s *state) Get(t backend.Table, key []byte) ([]byte, bool, error) {
	key = rowKey(make([]byte, 0, 1+len(key)), t, key)
	// The database's own Get stops at the first level that has the key, where an
	// iterator must visit them all.
	if s.isLatest() {
		if value, found, err := get(s.store.db, key); s.isLatest() {
			return value, found, explainDamage(err)
		}
	}
	it, err := s.iterate(nil)
	if err != nil {
		return nil, false, err
	}
	value, found, err := find(it, key)
	return value, found, explainDamage(cmp.Or(err, it.Close()))
}

func (s *state) Cursor(t backend.Table, lower, upper []byte) backend.Cursor {
	c := s.store.newCursor(s.iterate, t, lower, upper)
	c.empty = s.store.empty.inView(s.commits)
	return c
}

// find looks up one key through an iterator, using the Bloom filters.
func find(it *pebble.Iterator, key []byte) ([]byte, bool, error) {
	if !it.SeekPrefixGE(key) {
		return nil, false, it.Error()
	}
	value, err := it.ValueAndErr()
	return bytes.Clone(value), err == nil, err
}

func get(r pebble.Reader, key []byte) ([]byte, bool, error) {
	value, lease, err := r.Get(key)
	if errors.Is(err, pebble.ErrNotFound) {
		return nil, false, nil
	}
	if err != nil {
		return nil, false, err
	}
	value = bytes.Clone(value)
	return value, true, lease.Close()
}
