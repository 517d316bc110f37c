package etcddir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/rungkv/rung/modules/core/host"
)

// etcd takes a directory with this name in it for a v2 proxy's. Beside "member" it exits at once.
// Otherwise etcd 3.5 fails to make a directory of that name, and later series have no proxy.
const barName = "proxy"

const barNotice = `Rung has taken over from etcd, whose data in this directory may be stale. This file makes etcd exit.
To go back to etcd, run "rungctl move back", which deletes it.
Only if Rung cannot run at all: stop it on every node, delete this file on each, start etcd, and run "rungctl move abandon".
`

func (d Dir) barPath() string { return filepath.Join(d.Path, barName) }

// Bar durably keeps plain etcd from starting.
func (d Dir) Bar() error {
	if barred, err := d.Barred(); barred || err != nil {
		return err
	}
	if err := d.replaceFile(d.barPath(), []byte(barNotice)); err != nil {
		return fmt.Errorf("bar etcd from %s: %w", d.Path, err)
	}
	return nil
}

// Unbar durably lets plain etcd start again.
func (d Dir) Unbar() error {
	barred, err := d.Barred()
	if barred {
		err = errors.Join(os.Remove(d.barPath()), host.SyncDirs(d.Files, d.Path))
	}
	return err
}

// Barred reports whether there is a bar, whatever it holds.
func (d Dir) Barred() (bool, error) {
	info, err := os.Lstat(d.barPath())
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil && !info.IsDir(), err
}

// replaceFile is atomic and durable.
func (d Dir) replaceFile(path string, content []byte) error {
	draft := path + ".next"
	if err := host.WriteFile(d.Files, draft, content, fileMode); err != nil {
		_ = os.Remove(draft) // the next draft would replace it
		return err
	}
	d.keepOwner(draft)
	if err := os.Rename(draft, path); err != nil {
		return err
	}
	return host.SyncDirs(d.Files, filepath.Dir(path))
}

// keepOwner gives what root has just made to the user whose data it is beside.
func (d Dir) keepOwner(path string) {
	for _, owned := range []string{d.inMember(), d.Path} {
		var stat syscall.Stat_t
		if os.Geteuid() == 0 && syscall.Stat(owned, &stat) == nil && stat.Uid != 0 {
			_ = os.Lchown(path, int(stat.Uid), int(stat.Gid)) // root may lack that right, as in a container
			return
		}
	}
}
