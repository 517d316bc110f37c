package disk

import (
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"

	"github.com/rungkv/rung/modules/core/host"
)

// OpenFile implements [host.Files]. Whatever its [Calls], the disk sees every write
// and sync of such a file.
func (d *Disk) OpenFile(name string, flag int, perm fs.FileMode) (host.File, error) {
	f := &file{disk: d, name: filepath.Clean(name), changed: whole}
	if flag&os.O_CREATE != 0 {
		if _, missing := os.Lstat(name); missing != nil {
			if err := f.admit(Write); err != nil {
				return nil, err
			}
		}
	}
	var err error
	if f.File, err = (host.Host{}).OpenFile(name, flag, perm); err != nil {
		return nil, err
	}
	return f, nil
}

type file struct {
	host.File
	disk *Disk
	name string
	// node is nil until the first sync.
	node *node
	// changed covers what may differ from the node, so that a sync of a large log reads
	// only its end. The disk's lock guards both.
	changed span
}

// span is the bytes of a file from start up to end.
type span struct{ start, end int64 }

var (
	whole   = span{0, math.MaxInt64}
	nothing = span{math.MaxInt64, 0}
)

func (f *file) admit(kind Call) error {
	if errno := f.disk.admit(kind, f.name); errno != 0 {
		return &fs.PathError{Op: string(kind), Path: f.name, Err: errno}
	}
	return nil
}

func (f *file) change(s span) {
	f.disk.mu.Lock()
	defer f.disk.mu.Unlock()
	f.changed = span{min(f.changed.start, s.start), max(f.changed.end, s.end)}
}

func (f *file) Write(p []byte) (int, error) {
	if err := f.admit(Write); err != nil {
		return 0, err
	}
	defer f.change(whole)
	return f.File.Write(p)
}

func (f *file) WriteAt(p []byte, at int64) (int, error) {
	if err := f.admit(Write); err != nil {
		return 0, err
	}
	defer f.change(span{at, at + int64(len(p))})
	return f.File.WriteAt(p, at)
}

func (f *file) Truncate(size int64) error {
	defer f.change(whole)
	return f.File.Truncate(size)
}

func (f *file) SyncData() error { return f.Sync() }

func (f *file) Sync() error {
	if err := f.admit(Sync); err != nil {
		return err
	}
	return f.record()
}

func (f *file) SyncWith(write func() error) error {
	if err := f.admit(Sync); err != nil {
		return err
	}
	err := write()
	f.change(whole)
	return errors.Join(err, f.record())
}

func (f *file) record() (err error) {
	f.disk.mu.Lock()
	defer f.disk.mu.Unlock()
	changed := f.changed
	f.changed = nothing
	// A node from before the last reset is closed.
	if f.node == nil || f.node.file == nil {
		if f.node, err = f.disk.durable.lookup(linkTo(f.OS())); err != nil {
			return err
		}
		changed = whole
	}
	if changed == whole || f.node.mode.IsDir() {
		return f.disk.durable.recordNode(f.node)
	}
	return f.node.update(changed)
}

// update reads again the only part of the file that has been written.
func (n *node) update(changed span) error {
	if changed == nothing {
		return nil
	}
	if missing := int(changed.end) - len(n.content); missing > 0 {
		changed.start = min(changed.start, int64(len(n.content)))
		n.content = slices.Grow(n.content, missing)[:changed.end]
	}
	_, err := io.ReadFull(io.NewSectionReader(n.file, changed.start, changed.end), n.content[changed.start:changed.end])
	return err
}
