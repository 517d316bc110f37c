package writeback

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/rungkv/rung/modules/core/backend"
)

// rows holds each value under its table's number and its key.
type rows map[string]string

func nameOf(t backend.Table, key []byte) string { return string(append([]byte{byte(t)}, key...)) }

func (r rows) write(row backend.Row) {
	if delete(r, nameOf(row.Table, row.Key)); !row.Deleted {
		r[nameOf(row.Table, row.Key)] = string(row.Value)
	}
}

func (r rows) Get(t backend.Table, key []byte) ([]byte, bool, error) {
	value, found := r[nameOf(t, key)]
	return []byte(value), found, nil
}

func (r rows) Cursor(t backend.Table, lower, upper []byte) backend.Cursor {
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(r)), func(name string) bool {
		return name[0] != byte(t) || name[1:] < string(lower) || upper != nil && name[1:] >= string(upper)
	})
	return &rowCursor{rows: r, table: t, names: names, at: -1}
}

type rowCursor struct {
	rows  rows
	table backend.Table
	names []string
	at    int
	err   error
}

func (c *rowCursor) Next() bool { c.at++; return c.at < len(c.names) && c.err == nil }

func (c *rowCursor) Seek(key []byte) bool {
	c.at, _ = slices.BinarySearch(c.names, nameOf(c.table, key))
	return c.at < len(c.names) && c.err == nil
}

func (c *rowCursor) Key() []byte   { return []byte(c.names[c.at][1:]) }
func (c *rowCursor) Value() []byte { return []byte(c.rows[c.names[c.at]]) }
func (c *rowCursor) Close() error  { return c.err }

// fakeStore is an engine in memory.
type fakeStore struct {
	// loading, if not nil, is called at the start of each load, which it may fail.
	loading func([]backend.Row) error
	// unreadable fails every cursor.
	unreadable error
	openViews  atomic.Int32

	mu   sync.Mutex
	rows rows
}

func (s *fakeStore) Load(load []backend.Row) error {
	if s.loading != nil {
		if err := s.loading(load); err != nil {
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	next := rows{}
	maps.Copy(next, s.rows)
	for _, row := range load {
		next.write(row)
	}
	s.rows = next
	return nil
}

func (s *fakeStore) View() (backend.View, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.openViews.Add(1)
	return fakeView{s.rows, s}, nil
}

func (*fakeStore) Size() backend.Size               { return backend.Size{} }
func (*fakeStore) Defragment(context.Context) error { return nil }
func (*fakeStore) Close() error                     { return nil }
func (*fakeStore) Err() error                       { return nil }

type fakeView struct {
	rows
	of *fakeStore
}

func (v fakeView) Cursor(t backend.Table, lower, upper []byte) backend.Cursor {
	if v.of.unreadable != nil {
		return &rowCursor{err: v.of.unreadable}
	}
	return v.rows.Cursor(t, lower, upper)
}

func (v fakeView) Close() error { v.of.openViews.Add(-1); return nil }
