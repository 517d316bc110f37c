package datadir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// etcdName is where etcd keeps its data. etcd takes a directory without that
// name for an empty one, and would found a cluster with no keys. If the name is
// a plain file, etcd cannot make its directory, and exits.
const etcdName = "member"

const etcdNotice = `This is a Rung data directory. This file makes etcd exit, where it would otherwise serve an empty cluster.
To go back to etcd, take a backup and restore it into a new directory with "etcdutl snapshot restore".
`

// keepEtcdOut writes the plain file, unless the name is taken.
func (d *Dir) keepEtcdOut() error {
	path := filepath.Join(d.path, etcdName)
	if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return errors.Join(writeSynced(path, []byte(etcdNotice)), syncDirs(d.path))
}

// EtcdData returns the path of etcd's own data, if the directory has any. That
// happens when etcd was started on a directory that lacked the plain file.
func (d *Dir) EtcdData() (path string, found bool) {
	path = filepath.Join(d.path, etcdName)
	info, err := os.Stat(path)
	return path, err == nil && info.IsDir()
}
