package pebble

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/rungkv/rung/modules/core/host"
)

// hostFS opens what Pebble writes, syncs or locks through a host's files. Without its
// write-ahead log, Pebble writes only to files that it has just created.
type hostFS struct {
	vfs.FS
	files    host.Files
	readOnly bool
}

// Create replaces a file and never truncates it, since it may have a second name.
func (h hostFS) Create(name string, _ vfs.DiskWriteCategory) (vfs.File, error) {
	const flag = os.O_RDWR | os.O_CREATE | os.O_EXCL
	file, err := h.open(name, flag)
	if !errors.Is(err, fs.ErrExist) {
		return file, err
	}
	if err := os.Remove(name); err != nil {
		return nil, err
	}
	return h.open(name, flag)
}

func (h hostFS) OpenDir(name string) (vfs.File, error) { return h.open(name, os.O_RDONLY) }

func (h hostFS) open(name string, flag int) (vfs.File, error) {
	file, err := host.OpenFile(h.files, name, flag, 0o666)
	if err != nil {
		return nil, err
	}
	return hostFile{file}, nil
}

// Lock locks the directory itself. Pebble's own lock creates or truncates a file, even
// to read.
func (h hostFS) Lock(name string) (io.Closer, error) {
	dir, err := host.OpenFile(h.files, filepath.Dir(name), os.O_RDONLY, 0)
	if err != nil {
		return nil, err
	}
	mode := syscall.LOCK_EX
	if h.readOnly {
		mode = syscall.LOCK_SH
	}
	if err := syscall.Flock(int(dir.OS().Fd()), mode|syscall.LOCK_NB); err != nil {
		_ = dir.Close() // the lock's error matters more
		return nil, fmt.Errorf("cannot lock the directory; stop the process that uses it: %w", err)
	}
	return directoryLock{dir}, nil
}

type directoryLock struct{ dir host.File }

// Close unlocks explicitly, as a child process that is being started shares the
// descriptor.
func (l directoryLock) Close() error {
	_ = syscall.Flock(int(l.dir.OS().Fd()), syscall.LOCK_UN) // closing unlocks too
	return l.dir.Close()
}

type hostFile struct{ host.File }

func (f hostFile) Fd() uintptr                 { return f.OS().Fd() }
func (f hostFile) Stat() (vfs.FileInfo, error) { return vfs.Default.Stat(f.OS().Name()) }

// Preallocate and Prefetch are hints, for the write-ahead log and for reading.
func (hostFile) Preallocate(_, _ int64) error { return nil }
func (hostFile) Prefetch(_, _ int64) error    { return nil }

// SyncTo keeps a large file's unwritten pages from piling up ahead of the Raft log's syncs.
func (f hostFile) SyncTo(length int64) (fullSync bool, err error) {
	if err := startWriteOut(f.Fd(), length); !errors.Is(err, errors.ErrUnsupported) {
		return false, err
	}
	return true, f.SyncData()
}
