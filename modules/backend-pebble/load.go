package pebble

import (
	"cmp"
	"encoding/binary"
	"errors"

	"github.com/cockroachdb/pebble/v2"

	"github.com/rungkv/rung/modules/core/backend"
)

// rowOverhead bounds what a row takes in a batch besides its key and value.
const rowOverhead = 2 + 2*binary.MaxVarintLen32

// Load commits the rows as one batch, and flushes it. Pebble takes a batch that is large
// beside a memtable as it is, and sorted rows then go straight into files.
func (s *store) Load(rows []backend.Row) error {
	if err := s.awaitRoom(); err != nil {
		return err
	}
	size := 0
	for _, r := range rows {
		size += rowOverhead + len(r.Key) + len(r.Value)
	}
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
	if err := s.commit(b); err != nil {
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
	return cmp.Or(s.health.err(), s.refresh())
}

func (s *store) commit(b *pebble.Batch) error {
	s.empty.mu.Lock()
	defer s.empty.mu.Unlock()
	s.empty.beforeCommit(b)
	defer s.commits.Add(1)
	return errors.Join(s.outdateLatest(), b.Commit(pebble.NoSync))
}

func (s *store) Err() error { return s.health.err() }
