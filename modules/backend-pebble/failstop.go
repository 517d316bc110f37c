package pebble

import (
	"errors"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// refusalPause keeps Pebble from spinning, since it repeats some failed work at once.
const refusalPause = 20 * time.Millisecond

// failStopFS keeps a disk's failure from Pebble, which would end the process over a
// manifest or a marker, and would repeat a flush for ever while writes wait for it.
//
// It tells health instead. From then on every change seems to succeed and none is made,
// so the directory stays as a crash would have left it, and Pebble can finish its work
// and close. Pebble's success therefore proves nothing until health has been asked.
//
// No file can be opened after that, since its content may have been dropped. Compactions
// get the error too: they bear it, and would otherwise drop what can still be read.
type failStopFS struct {
	vfs.FS
	health *health
}

// change reports whether a change was made.
func (f failStopFS) change(do func() error) bool {
	if f.health.err() != nil {
		return false
	}
	err := do()
	if err != nil {
		f.health.fail(err)
	}
	return err == nil
}

func (f failStopFS) refuse() error {
	time.Sleep(refusalPause)
	return f.health.err()
}

func (f failStopFS) Create(name string, category vfs.DiskWriteCategory) (_ vfs.File, err error) {
	file := &failStopFile{of: f, name: name, table: isTable(name, category), bearsErrors: category == compactionWrites}
	created := f.change(func() (err error) {
		file.File, err = f.FS.Create(name, category)
		return err
	})
	switch {
	case created:
	case file.bearsErrors:
		return nil, f.refuse()
	default:
		file.File, err = vfs.NewMem().Create("dropped", category)
	}
	return file, err
}

func (f failStopFS) OpenDir(name string) (vfs.File, error) {
	dir, err := f.FS.OpenDir(name)
	if err != nil {
		return nil, err
	}
	return &failStopFile{File: dir, of: f, name: name}, nil
}

func (f failStopFS) Open(name string, opts ...vfs.OpenOption) (vfs.File, error) {
	if f.health.err() != nil {
		return nil, f.refuse()
	}
	return f.FS.Open(name, opts...)
}

func (f failStopFS) Rename(from, to string) error {
	f.change(func() error { return f.FS.Rename(from, to) })
	return nil
}

// Link hides the kind of its failure, so that Pebble always makes a copy instead. It would
// give up on EPERM, which is how a file system says that it has no hard links.
func (f failStopFS) Link(from, to string) error {
	if f.health.err() != nil {
		return f.refuse()
	}
	if f.FS.Link(from, to) != nil {
		return errors.ErrUnsupported
	}
	return nil
}

// Remove keeps every file after a failure, since the manifest on disk may still name it.
func (f failStopFS) Remove(name string) error {
	if f.health.err() != nil {
		return nil
	}
	return f.FS.Remove(name)
}

type failStopFile struct {
	vfs.File
	of                 failStopFS
	name               string
	table, bearsErrors bool
}

func (f *failStopFile) change(do func() error) error {
	if f.of.change(do) || !f.bearsErrors {
		return nil
	}
	return f.of.health.err()
}

func (f *failStopFile) Write(p []byte) (int, error) {
	if err := f.change(func() error { _, err := f.File.Write(p); return err }); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (f *failStopFile) Sync() error     { return f.change(f.File.Sync) }
func (f *failStopFile) SyncData() error { return f.change(f.File.SyncData) }

func (f *failStopFile) SyncTo(length int64) (fullSync bool, err error) {
	err = f.change(func() (err error) {
		fullSync, err = f.File.SyncTo(length)
		return err
	})
	return fullSync, err
}

func (f *failStopFile) Close() error {
	closed := f.File.Close()
	err := f.change(func() error { return closed })
	if f.of.health.err() != nil && f.table {
		// No manifest on disk will name this table, and the next start may need its space.
		_ = f.of.FS.Remove(f.name)
	}
	return err
}
