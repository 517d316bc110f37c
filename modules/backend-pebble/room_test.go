package pebble

import (
	"context"
	"errors"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// Each file of a queue overlaps only the one before it. That adds a sublevel for each,
// and gives Pebble no reason to compact.
func TestWritesToAQueueDoNotWaitForACompaction(t *testing.T) {
	opts, waits := untilWriteWaits()
	s, err := open(vfs.NewMem(), "db", opts)
	must(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	go func() {
		select {
		case <-waits:
			s.health.fail(errors.New("a write waits"))
		case <-ctx.Done():
		}
	}()
	for n := range byte(100) {
		b, _ := s.Batch()
		must(t, errors.Join(b.Put(0, []byte{n + 1}, nil), b.Put(0, []byte{n}, nil), b.Commit(), s.Sync()))
	}
	must(t, s.Close())
}
