package system

import (
	"io/fs"
	"slices"
	"syscall"
	"time"

	"github.com/rungkv/rung/modules/core/host"
)

// file is one that a process has open on its machine's disk.
type file struct {
	host.File
	owner *process
}

func (p *process) OpenFile(name string, flag int, perm fs.FileMode) (host.File, error) {
	p.step()
	opened, err := p.disk.OpenFile(name, flag, perm)
	if err != nil {
		return nil, err
	}
	f := &file{opened, p}
	p.files = append(p.files, f)
	return f, nil
}

// closeFiles unlocks each file first, as a map of it would keep the lock. A library may have
// closed it already.
func (p *process) closeFiles() {
	for _, f := range p.files {
		_ = syscall.Flock(int(f.OS().Fd()), syscall.LOCK_UN)
		_ = f.OS().Close()
	}
}

func (f *file) Close() error {
	err := f.File.Close()
	f.owner.files = slices.DeleteFunc(f.owner.files, func(other *file) bool { return other == f })
	return err
}

func (f *file) Write(p []byte) (int, error) {
	f.owner.step()
	return f.File.Write(p)
}

func (f *file) WriteAt(p []byte, at int64) (int, error) {
	f.owner.step()
	return f.File.WriteAt(p, at)
}

func (f *file) Sync() error { return f.slowly(f.File.Sync) }

func (f *file) SyncData() error { return f.slowly(f.File.SyncData) }

func (f *file) SyncWith(write func() error) error {
	return f.slowly(func() error { return f.File.SyncWith(write) })
}

// slowly takes time on both sides of a sync, so a crash can come before it has taken effect,
// and a write that overlaps it need not be durable.
func (f *file) slowly(sync func() error) error {
	wait := func() {
		f.owner.step()
		time.Sleep(f.owner.system.about(f.owner.system.speeds.sync / 2))
	}
	wait()
	defer wait()
	return sync()
}
