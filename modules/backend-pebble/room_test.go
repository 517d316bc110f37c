package pebble

import (
	"context"
	"errors"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/rungkv/rung/modules/core/backend"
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
		must(t, s.Load([]backend.Row{{Key: []byte{n}}, {Key: []byte{n + 1}}}))
	}
	must(t, s.Close())
}
