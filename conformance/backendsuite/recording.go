package backendsuite

import (
	"context"

	"github.com/rungkv/rung/conformance/internal/operations"
	"github.com/rungkv/rung/modules/core/backend"
)

// recorded notes each call that changes a backend, or fixes a view of it. A failure
// names its own read.
type recorded struct {
	backend.Backend
	log *operations.Log
}

func (r recorded) View() (backend.View, error) {
	r.log.Add("View()")
	return r.Backend.View()
}

func (r recorded) Batch() (backend.Batch, error) {
	r.log.Add("Batch()")
	b, err := r.Backend.Batch()
	return recordedBatch{b, r.log}, err
}

func (r recorded) Sync() error {
	r.log.Add("Sync()")
	return r.Backend.Sync()
}

func (r recorded) Defragment(ctx context.Context) error {
	r.log.Add("Defragment()")
	return r.Backend.Defragment(ctx)
}

func (r recorded) Close() error {
	r.log.Add("Close()")
	return r.Backend.Close()
}

type recordedBatch struct {
	backend.Batch
	log *operations.Log
}

func (b recordedBatch) Put(t backend.Table, key, value []byte) error {
	b.log.Add("  Put(%d, %.40q, %d bytes %.10q)", t, key, len(value), value[:min(len(value), 10)])
	return b.Batch.Put(t, key, value)
}

func (b recordedBatch) Delete(t backend.Table, key []byte) error {
	b.log.Add("  Delete(%d, %.40q)", t, key)
	return b.Batch.Delete(t, key)
}

func (b recordedBatch) Commit() error {
	b.log.Add("  Commit()")
	return b.Batch.Commit()
}

func (b recordedBatch) Discard() {
	b.log.Add("  Discard()")
	b.Batch.Discard()
}
