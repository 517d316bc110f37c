package etcddir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/rungkv/rung/modules/core/host"
)

// PrivateName is the name of the directory that [Dir.Private] makes.
const PrivateName = "etcd-child"

func (d Dir) privatePath() string { return filepath.Join(d.Path, PrivateName) }

func (d Dir) recordPath() string { return filepath.Join(d.privatePath(), "record") }

// Private durably makes the data directory for the etcd that Rung runs, and returns its absolute path.
func (d Dir) Private() (path string, err error) {
	if path, err = filepath.Abs(d.privatePath()); err == nil {
		err = d.makePrivate(path)
	}
	if err != nil {
		return "", fmt.Errorf("make a data directory for etcd in %s: %w", d.Path, err)
	}
	return path, nil
}

func (d Dir) makePrivate(path string) error {
	if err := os.MkdirAll(d.Path, dirMode); err != nil {
		return err
	}
	// etcd cannot make "member" through the link, as a member that joins would.
	if err := errors.Join(d.makeDir(d.inMember()), d.makeDir(path)); err != nil {
		return err
	}
	// The mode is all that keeps other users from the child's sockets. A volume's driver may have widened it.
	if err := os.Chmod(path, dirMode); err != nil {
		return err
	}
	link, target := filepath.Join(path, memberName), filepath.Join("..", memberName)
	if found, _ := os.Readlink(link); found != target {
		// A copy that followed links has a stale directory here.
		if err := errors.Join(os.RemoveAll(link), os.Symlink(target, link)); err != nil {
			return err
		}
	}
	return host.SyncDirs(d.Files, path, d.Path)
}

func (d Dir) makeDir(path string) error {
	err := os.Mkdir(path, dirMode)
	if err == nil {
		d.keepOwner(path)
	} else if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}

// HasPrivate reports whether Rung has run etcd on the directory.
func (d Dir) HasPrivate() bool { return present(d.privatePath()) }

// RemovePrivate durably deletes what [Dir.Private] made, and the record.
func (d Dir) RemovePrivate() error {
	if !d.HasPrivate() {
		return nil
	}
	return errors.Join(os.RemoveAll(d.privatePath()), host.SyncDirs(d.Files, d.Path))
}

// Record returns what [Dir.SaveRecord] last saved, or nil.
func (d Dir) Record() ([]byte, error) {
	content, err := os.ReadFile(d.recordPath())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return content, err
}

// SaveRecord atomically and durably replaces the record, which outlives a discarded copy.
func (d Dir) SaveRecord(content []byte) error {
	if _, err := d.Private(); err != nil {
		return err
	}
	return d.replaceFile(d.recordPath(), content)
}

func present(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
