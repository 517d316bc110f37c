package etcddir

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/rungkv/rung/modules/core/host"
	"github.com/rungkv/rung/modules/server/internal/base/failpoint"
)

const (
	asideMemberName = "etcd-member"
	asideWALName    = "etcd-wal"
)

// IsAside reports whether a name in a data directory is that of a "member" that was set aside.
func IsAside(name string) bool {
	return name == asideMemberName || strings.HasPrefix(name, asideMemberName+".")
}

// FreeName returns path, or if that is taken, the first that is free of path.2, path.3 and so on.
func FreeName(path string) string {
	free := path
	for n := 2; present(free); n++ {
		free = path + "." + strconv.Itoa(n)
	}
	return free
}

// SetMemberAside durably renames "member", if it is etcd's. Only a bar then keeps etcd from
// founding an empty cluster.
func (d Dir) SetMemberAside() error {
	if d.Exists() {
		if err := os.Rename(d.inMember(), FreeName(filepath.Join(d.Path, asideMemberName))); err != nil {
			return err
		}
	}
	return host.SyncDirs(d.Files, d.Path)
}

// SetWALAside durably moves etcd's files in --wal-dir into a directory there, or finishes doing so.
// A WAL inside "member" has gone along with that.
func (d Dir) SetWALAside() error {
	if d.WALDir == "" {
		return nil
	}
	w, err := scanWAL(d.WALDir)
	names, draft := w.others, filepath.Join(d.WALDir, asideWALName+".next")
	for _, s := range w.segments {
		names = append(names, s.name)
	}
	if err != nil || len(names) == 0 && !present(draft) {
		return err
	}
	if err := d.makeDir(draft); err != nil {
		return err
	}
	for _, name := range names {
		if err := os.Rename(filepath.Join(d.WALDir, name), filepath.Join(draft, name)); err != nil {
			return err
		}
		failpoint.Reach("setting-etcd-aside")
	}
	if err := host.SyncDirs(d.Files, draft, d.WALDir); err != nil {
		return err
	}
	if err := os.Rename(draft, FreeName(filepath.Join(d.WALDir, asideWALName))); err != nil {
		return err
	}
	return host.SyncDirs(d.Files, d.WALDir)
}
