package pebble

import (
	"cmp"
	"encoding/binary"
	"errors"

	"github.com/cockroachdb/pebble/v2"

	"github.com/rungkv/rung/modules/core/backend"
)

const (
	// rowOverhead bounds what a row takes in a batch besides its key and value.
	rowOverhead = 2 + 2*binary.MaxVarintLen32
	// minIngested is the size of the least load that is ingested. Pebble would never merge
	// the small files of a table that only grows.
	minIngested = 4 << 20
)

// Load puts the rows into files.
func (s *store) Load(rows []backend.Row) error {
	if err := s.awaitRoom(); err != nil {
		return err
	}
	size := 0
	for _, r := range rows {
		size += rowOverhead + len(r.Key) + len(r.Value)
	}
	var err error
	if size >= minIngested {
		err = s.ingest(rows)
	} else {
		err = s.flush(rows, size)
	}
	return cmp.Or(s.health.err(), err)
}

// flush commits the rows as one batch, and waits until that is in files.
func (s *store) flush(rows []backend.Row, size int) error {
	b := s.db.NewBatchWithSize(rowOverhead + size)
	defer func() { _ = b.Close() }() // fails only if it is closed already
	for _, r := range rows {
		var op *pebble.DeferredBatchOp
		if r.Deleted {
			op = b.DeleteDeferred(1 + len(r.Key))
		} else {
			op = b.SetDeferred(1+len(r.Key), len(r.Value))
			copy(op.Value, r.Value)
		}
		rowKey(op.Key[:0], r.Table, r.Key)
		if err := op.Finish(); err != nil {
			return err
		}
	}
	if err := s.commit(rows, func() error { return b.Commit(pebble.NoSync) }); err != nil {
		return err
	}
	flushed, err := s.db.AsyncFlush()
	if err != nil {
		return err
	}
	select {
	case <-flushed:
	case <-s.health.failed:
	}
	return nil
}

// commit calls apply, which makes rows visible.
func (s *store) commit(rows []backend.Row, apply func() error) error {
	s.empty.mu.Lock()
	defer s.empty.mu.Unlock()
	s.empty.beforeCommit(rows)
	defer s.commits.Add(1)
	return errors.Join(s.outdateLatest(), apply())
}

func (s *store) Err() error { return s.health.err() }
