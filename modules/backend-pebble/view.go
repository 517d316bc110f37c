package pebble

import (
	"bytes"
	"cmp"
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

	mu   sync.Mutex
	root *pebble.Iterator // only ever cloned
	// swaps counts the roots before it.
	swaps int
	// finders are idle clones of root, with which Get need not set one up.
	finders []*finder
}

// finder looks keys up, using the Bloom filters.
type finder struct {
	*pebble.Iterator
	swaps int
	key   []byte
}

// maxIdleFinders bounds the blocks that idle finders keep in the cache.
const maxIdleFinders = 16

// share adds a user, who must call Close.
func (s *state) share() *state {
	s.shares.Add(1)
	return s
}

func (s *state) Close() error {
	if s.shares.Add(-1) > 0 {
		return nil
	}
	return s.swap(nil)
}

// swap replaces the root, and closes what came of the former one.
func (s *state) swap(root *pebble.Iterator) error {
	s.mu.Lock()
	old, finders := s.root, s.finders
	s.root, s.swaps, s.finders = root, s.swaps+1, nil
	s.mu.Unlock()
	for _, f := range finders {
		_ = f.Close() // Get has reported any error
	}
	return old.Close()
}

func (s *state) iterate(opts *pebble.IterOptions) (*pebble.Iterator, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.root.Clone(pebble.CloneOptions{IterOptions: opts})
}

func (s *state) Get(t backend.Table, key []byte) (value []byte, found bool, err error) {
	f, err := s.takeFinder()
	if err != nil {
		return nil, false, err
	}
	if f.key = rowKey(f.key[:0], t, key); f.SeekPrefixGE(f.key) {
		value, err = f.ValueAndErr()
		value, found = bytes.Clone(value), err == nil
	}
	if err = cmp.Or(err, f.Error()); err != nil || !s.keepFinder(f) {
		err = cmp.Or(err, f.Close())
	}
	return value, found, explainDamage(err)
}

func (s *state) takeFinder() (f *finder, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if last := len(s.finders) - 1; last >= 0 {
		f, s.finders = s.finders[last], s.finders[:last]
		return f, nil
	}
	f = &finder{swaps: s.swaps}
	f.Iterator, err = s.root.Clone(pebble.CloneOptions{IterOptions: &pebble.IterOptions{UseL6Filters: true}})
	return f, err
}

func (s *state) keepFinder(f *finder) (kept bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if kept = f.swaps == s.swaps && len(s.finders) < maxIdleFinders; kept {
		s.finders = append(s.finders, f)
	}
	return kept
}

func (s *state) Cursor(t backend.Table, lower, upper []byte) backend.Cursor {
	c := s.store.newCursor(s.iterate, t, lower, upper)
	c.empty = s.store.empty.inView(s.commits)
	return c
}
