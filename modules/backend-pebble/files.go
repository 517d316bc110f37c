package pebble

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"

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

// markerFS ends the process with a message where Pebble would panic, on one of its
// own goroutines: when it cannot sync the marker that names a new manifest.
type markerFS struct {
	vfs.FS
	logger logger
	// opened is set after Open, which returns such a failure instead.
	opened *atomic.Bool
	// markers counts those created since.
	markers atomic.Uint64
}

func (m *markerFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if m.opened.Load() && strings.HasPrefix(filepath.Base(name), "marker.") {
		m.markers.Add(1)
	}
	return m.FS.Create(name, category)
}

func (m *markerFS) OpenDir(name string) (vfs.File, error) {
	dir, err := m.FS.OpenDir(name)
	if err != nil {
		return nil, err
	}
	return &markedDirectory{File: dir, of: m}, nil
}

type markedDirectory struct {
	vfs.File
	of *markerFS
	// synced is the count of markers at this handle's last sync.
	synced atomic.Uint64
}

func (d *markedDirectory) Sync() error {
	markers := d.of.markers.Load()
	err := d.File.Sync()
	if marked := d.synced.Swap(markers) != markers; marked && err != nil {
		d.of.logger.Fatalf("sync a new manifest: %v", explainFull(err))
	}
	return err
}

// lockingFS locks the directory itself. Pebble's own lock creates or truncates a
// file, even to read.
type lockingFS struct {
	vfs.FS
	shared bool
}

func (l lockingFS) Lock(name string) (io.Closer, error) {
	dir, err := os.Open(filepath.Dir(name))
	if err != nil {
		return nil, err
	}
	mode := syscall.LOCK_EX
	if l.shared {
		mode = syscall.LOCK_SH
	}
	if err := syscall.Flock(int(dir.Fd()), mode|syscall.LOCK_NB); err != nil {
		_ = dir.Close() // the lock's error matters more
		return nil, fmt.Errorf("cannot lock the directory; stop the process that uses it: %w", err)
	}
	return directoryLock{dir}, nil
}

type directoryLock struct{ dir *os.File }

// Close unlocks explicitly, as a child process that is being started shares the
// descriptor.
func (l directoryLock) Close() error {
	_ = syscall.Flock(int(l.dir.Fd()), syscall.LOCK_UN) // closing unlocks too
	return l.dir.Close()
}
