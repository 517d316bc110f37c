package undo

import (
	"encoding/binary"
	"math"

	"github.com/rungkv/rung/modules/core/backend"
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
	before  finder
	list    []byte
	flushed uint64
}

// save adds a row to the list. A read that fails shows in flush.
func (s *saver) save(t backend.Table, key []byte) {
	if !isProgress(t, key) {
		s.list = s.before.find(t, key).Append(s.list)
	}
}

// flush stores the list, and begins the next.
func (s *saver) flush(b backend.Batch) error {
	if err := s.before.close(); err != nil {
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
