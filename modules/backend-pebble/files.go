package pebble

import (
	"errors"
	"fmt"
	"path/filepath"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/rungkv/rung/modules/core/backend"
)

var (
	errClosing = errors.New("the backend is closing")
	// Pebble repeats a cancelled compaction at once, but a failed one only after 30 s.
	errOpening = fmt.Errorf("the backend is opening: %w", pebble.ErrCancelledCompaction)
)

// stoppableFS can refuse new table files. That ends a running compaction at its
// next file; Pebble's Open and Close would each wait for all of it.
type stoppableFS struct {
	vfs.FS
	opened  *atomic.Bool
	stopped atomic.Bool
}

func (s *stoppableFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if !s.opened.Load() && category == compactionWrites {
		return nil, errOpening
	}
	if s.stopped.Load() && filepath.Ext(name) == ".sst" {
		return nil, errClosing
	}
	return s.FS.Create(name, category)
}

// copiedFS leaves a file for a copy that may have listed it. Once it is open, Pebble
// uses no name twice.
type copiedFS struct {
	vfs.FS
	copies backend.Copies
	opened *atomic.Bool
}

func (c copiedFS) Remove(name string) error {
	if !c.opened.Load() {
		return c.FS.Remove(name)
	}
	return c.copies.Remove(name)
}
