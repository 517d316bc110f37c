package machine

import (
	"sync/atomic"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/disk/undo"
	"github.com/rungkv/rung/modules/server/internal/format/row"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

const (
	// maxBatchBytes is the memory at which a batch takes no further command. It leaves
	// room for the last, so that only a large command makes a batch go in parts.
	maxBatchBytes = undo.WholeBytes / 2
	// maxResponseBytes bounds the keys in the response to one write. gRPC can send
	// that much, with the rest of the response.
	maxResponseBytes = 2<<30 - 128<<20
)

// meter is the open batch, and measures the memory that it holds until its
// commit. The size of the commands says little of that: a few bytes can rewrite
// a large value, delete many keys, or ask for a large response.
type meter struct {
	backend.Batch
	// keys holds its changes in memory as well, and uncompressed.
	keys *mvcc.Writer
	held int

	// rows counts the rows of every batch. Any goroutine may read it.
	rows atomic.Uint64
}

// begin starts to measure a new batch, which keys writes to.
func (m *meter) begin(b backend.Batch, keys *mvcc.Writer) {
	m.Batch, m.keys, m.held = b, keys, 0
}

// end lets go of the batch's memory.
func (m *meter) end() { m.Batch, m.keys = nil, nil }

func (m *meter) Put(t backend.Table, key, value []byte) error {
	m.rows.Add(1)
	m.hold(row.Change{Key: key, Value: value}.Memory())
	return m.Batch.Put(t, key, value)
}

func (m *meter) Delete(t backend.Table, key []byte) error {
	m.rows.Add(1)
	m.hold(row.Change{Key: key}.Memory())
	return m.Batch.Delete(t, key)
}

func (m *meter) hold(bytes int) { m.held += bytes }

func (m *meter) full() bool { return m.held >= maxBatchBytes || m.keys.Full() }

// RowsWritten counts the rows that this process has written, those of an open
// batch included. It tells a long apply from one that is stuck.
func (m *Machine) RowsWritten() uint64 { return m.meter.rows.Load() }
