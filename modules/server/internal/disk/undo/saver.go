package undo

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/format/row"
	"github.com/rungkv/rung/modules/server/internal/format/tables"
)

const (
	listPrefix = "undo"
	// progressList is the number of the list that holds the progress row.
	progressList = math.MaxUint64
)

func listKey(number uint64) []byte { return binary.BigEndian.AppendUint64([]byte(listPrefix), number) }

// saver lists rows as they were before a batch, one list for each part.
type saver struct {
	before  backend.Reader
	finders map[backend.Table]*finder
	list    []byte
	flushed uint64
}

func newSaver(before backend.Reader) *saver {
	return &saver{before: before, finders: map[backend.Table]*finder{}}
}

// save adds a row to the list. A read that fails shows in flush.
func (s *saver) save(t backend.Table, key []byte) {
	if isProgress(t, key) {
		return
	}
	f := s.finders[t]
	if f == nil {
		f = &finder{rows: s.before.Cursor(t, nil, nil)}
		s.finders[t] = f
	}
	value, found := f.find(key)
	s.list = row.Change{Table: t, Key: key, Value: value, Deleted: !found}.Append(s.list)
}

// flush stores the list, and begins the next.
func (s *saver) flush(b backend.Batch) error {
	if err := s.close(); err != nil {
		return err
	}
	err := b.Put(tables.Progress, listKey(s.flushed), s.list)
	s.list, s.flushed = s.list[:0], s.flushed+1
	return err
}

func (s *saver) deleteLists(b backend.Batch) error {
	for number := range s.flushed {
		if err := b.Delete(tables.Progress, listKey(number)); err != nil {
			return err
		}
	}
	return b.Delete(tables.Progress, listKey(progressList))
}

// close reports whether every row was read as it is stored.
func (s *saver) close() (err error) {
	for _, f := range s.finders {
		err = errors.Join(err, f.rows.Close())
	}
	clear(s.finders)
	return err
}

// finder reads rows of one table. A large batch mostly writes them in order, and
// then a row costs one step of the cursor, and an absent one nothing.
type finder struct {
	rows backend.Cursor
	// The cursor is on the first row from sought on, if onRow says that there is one.
	sought []byte
	onRow  bool
}

func (f *finder) find(key []byte) (value []byte, found bool) {
	behind := func() bool { return f.onRow && bytes.Compare(f.rows.Key(), key) < 0 }
	if behind() {
		f.onRow = f.rows.Next()
	}
	if f.sought == nil || bytes.Compare(key, f.sought) < 0 || behind() {
		f.onRow = f.rows.Seek(key)
	}
	if f.sought = append(f.sought[:0], key...); f.onRow && bytes.Equal(f.rows.Key(), key) {
		return f.rows.Value(), true
	}
	return nil, false
}
