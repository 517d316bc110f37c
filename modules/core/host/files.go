package host

import (
	"io"
	"io/fs"
	"os"
)

// Files opens every file and directory that a member writes, syncs or locks.
//
// They are real files, because an engine may map one into memory. So a member reads,
// lists, renames and removes them with package os. Files decides what a disk decides:
// how long a write or a sync takes, whether it fails, and what outlives a loss of power.
type Files interface {
	// OpenFile is like [os.OpenFile].
	OpenFile(name string, flag int, perm fs.FileMode) (File, error)
}

// File is an open file or directory. Its methods are like those of [os.File].
type File interface {
	io.ReadWriteSeeker
	io.ReaderAt
	io.WriterAt
	io.Closer
	Truncate(size int64) error

	// Sync makes a file's content durable, or the names in a directory.
	Sync() error
	// SyncData is a Sync that may leave out the file's times.
	SyncData() error
	// SyncWith calls write, in which a library changes and syncs the file through
	// [File.OS]. It may fail without calling write.
	SyncWith(write func() error) error

	// OS returns the file itself, to read, map, lock or describe it. What is written
	// through it outside SyncWith may never become durable.
	OS() *os.File
}

// OpenFile implements [Files].
func (h Host) OpenFile(name string, flag int, perm fs.FileMode) (File, error) {
	if h.Files != nil {
		return h.Files.OpenFile(name, flag, perm)
	}
	f, err := os.OpenFile(name, flag, perm)
	if err != nil {
		return nil, err
	}
	return osFile{f}, nil
}

type osFile struct{ *os.File }

func (f osFile) SyncWith(write func() error) error { return write() }

func (f osFile) OS() *os.File { return f.File }
