package host

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"syscall"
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

// OpenFile opens a file through files, or on the real machine if files is nil. The
// functions below take nil in the same way.
func OpenFile(files Files, name string, flag int, perm fs.FileMode) (File, error) {
	return Host{Files: files}.OpenFile(name, flag, perm)
}

// WriteFile creates or replaces a file's content, and syncs it, but not its name. It
// follows no link, with which the directory's owner could make root overwrite any file.
func WriteFile(files Files, name string, content []byte, perm fs.FileMode) error {
	f, err := OpenFile(files, name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC|syscall.O_NOFOLLOW, perm)
	if err != nil {
		return err
	}
	if _, err = f.Write(content); err == nil {
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
}

// CreateEmpty makes an empty file under a name that is free, and syncs nothing.
func CreateEmpty(files Files, name string, perm fs.FileMode) error {
	f, err := OpenFile(files, name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, perm)
	if err != nil {
		return err
	}
	return f.Close()
}

// SyncDirs makes the names in each directory durable, in order.
func SyncDirs(files Files, dirs ...string) error {
	for _, dir := range dirs {
		f, err := OpenFile(files, dir, os.O_RDONLY, 0)
		if err != nil {
			return err
		}
		if err := errors.Join(f.Sync(), f.Close()); err != nil {
			return err
		}
	}
	return nil
}
