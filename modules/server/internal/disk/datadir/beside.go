package datadir

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/rungkv/rung/modules/core/host"
	"github.com/rungkv/rung/modules/server/internal/base/failpoint"
	"github.com/rungkv/rung/modules/server/internal/disk/etcddir"
	"github.com/rungkv/rung/modules/server/internal/release"
)

// etcdStage says what the data is to etcd's files in the same directory.
type etcdStage string

const (
	noEtcd etcdStage = ""
	// etcdCopied means that the data is the copy of a replacement in place.
	etcdCopied etcdStage = "copied"
	// etcdReplaced means that the replacement is final, and etcd's files are being set aside.
	etcdReplaced etcdStage = "replaced"
	// etcdConverted means that the data was made from what etcdutl restored. It counts
	// only once etcd's "member" has been set aside.
	etcdConverted etcdStage = "converted"
)

func (w Wants) firstStage() etcdStage {
	if w.BesideEtcd {
		return etcdCopied
	}
	return noEtcd
}

func inPlaceRelease() string {
	since, _ := release.All().Since(release.InPlace)
	return release.Name(since)
}

func (d *Dir) etcd(walDir string) etcddir.Dir {
	return etcddir.Dir{Files: d.files, Path: d.top, WALDir: walDir}
}

// BesideEtcd reports whether etcd's files in the directory have yet to be set aside.
func (d *Dir) BesideEtcd() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.record.Etcd != noEtcd || !d.stamped && d.first != noEtcd
}

// HasCopy reports whether Rung has the data of a replacement in place beside etcd's. A stamp
// that cannot be read counts if Rung has run etcd there, so that [Open] gets to report it.
func HasCopy(path string) bool {
	d := newDir(nil, path, etcdCopied)
	r, _, err := d.readRecord()
	unreadable := err != nil && present(d.outer(stampName)) && d.etcd("").Exists()
	return r.Etcd == etcdCopied || r.Etcd == etcdReplaced || unreadable && d.etcd("").HasPrivate()
}

// CheckRoomForCopy refuses a directory of etcd's that could not be replaced in place. It
// leaves alone one on which that has begun, since a failing copy must not stop etcd.
func CheckRoomForCopy(path, walDir string) error {
	d := newDir(nil, path, etcdCopied)
	switch name, _ := dataIn(path); { // Open reports a directory that cannot be read
	case d.etcd("").HasPrivate() || HasCopy(path):
		return nil
	case present(d.outer(stampName)):
		return fmt.Errorf("data directory %[1]s is %[2]w: it holds the data of a Rung member, and etcd has made %[3]s beside it. Nothing was changed. "+
			"To serve Rung's data, replace %[3]s with an empty file; to serve etcd's, move %[3]s into an empty directory", path, ErrMixed, d.outer(memberName))
	case name != "":
		return fmt.Errorf("data directory %s is %w: Rung needs the name %s for its copy of etcd. Nothing was changed. Move that elsewhere", path, ErrNotEmpty, d.outer(name))
	}
	return errors.Join(d.checkEtcdWALDir(walDir), d.admitBesideEtcd(true))
}

// checkEtcdWALDir refuses a WAL that would be taken for Rung's own files.
func (d *Dir) checkEtcdWALDir(walDir string) error {
	for dir, _ := filepath.Abs(walDir); walDir != "" && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if holdsData(filepath.Base(dir)) && SameFile(filepath.Dir(dir), d.top) {
			return fmt.Errorf("--wal-dir is in %s, a name that Rung needs. Nothing was changed. Rename it, and correct the flag", dir)
		}
	}
	return nil
}

// checkEtcdStage refuses a copy from whose side a script has taken etcd's data.
func (d *Dir) checkEtcdStage() error {
	member := d.outer(memberName)
	if d.etcd("").Exists() || d.current().Etcd != etcdCopied && (!present(member) || isFile(member)) {
		return nil
	}
	return fmt.Errorf("data directory %[1]s is %[2]w: etcd is being replaced in place on it, and etcd's %[3]s has been moved away or replaced. "+
		"Nothing was changed. Put that back; or, to be rid of this member's data, move the whole directory. If it was lost after the cut-over, "+
		"make an empty directory %[4]s, and Rung goes on without this node's etcd", d.top, ErrMixed, member, d.inner(snapName))
}

// admitBesideEtcd refuses a server that would take a copy for a member's only data, or the reverse.
func (d *Dir) admitBesideEtcd(wanted bool) error {
	member := d.outer(memberName)
	switch {
	case !wanted:
		return d.CheckEtcdAside()
	case !d.BesideEtcd():
		return fmt.Errorf("data directory %s is %w: it holds the data of a Rung member, which is no copy of etcd's", d.top, ErrMixed)
	case isMountPoint(member):
		return fmt.Errorf("%s is a mount point, so it could never be set aside: stop the member, and mount that disk at %s, with %q a directory on it",
			member, d.top, memberName)
	}
	return nil
}

// CheckEtcdAside refuses a directory in which etcd's data is still in place.
func (d *Dir) CheckEtcdAside() error {
	if !d.BesideEtcd() || !d.etcd("").Exists() {
		return nil
	}
	return fmt.Errorf("data directory %s was %w, which is being replaced in place. Nothing was changed. Use release %s or later on it",
		d.top, ErrEtcd, inPlaceRelease())
}

func isMountPoint(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.IsDir() && (!isOwnFolder(path) || isBound(path))
}

// DiscardCopy deletes the data that Rung has beside etcd's, if any, in a directory that is
// not open. After a crash the copy is either whole, or disposable.
func DiscardCopy(files host.Files, path string) error {
	d, err := newDir(files, path, etcdCopied).open(false, func(d *Dir) error {
		if !d.BesideEtcd() || !d.etcd("").Exists() {
			return fmt.Errorf("data directory %s holds no data of etcd's, so what Rung has there is not a copy", path)
		}
		return inOrder(d.unstamp, func() error { return d.sweep() })
	})
	if err != nil {
		return fmt.Errorf("discard the copy of etcd's data: %w", err)
	}
	return d.Close()
}

// unstamp makes the data look like what an interrupted creation left.
func (d *Dir) unstamp() error {
	if d.Empty() {
		return nil
	}
	if err := inOrder(rename(d.outer(stampName), d.outer(firstStampName)), d.sync); err != nil {
		return err
	}
	failpoint.Reach("copy-unstamped")
	d.mu.Lock()
	defer d.mu.Unlock()
	d.record, d.stamped, d.lastGeneration = record{}, false, 0
	return nil
}

// dropUnfinishedConversion lets etcd's "member" decide, as it may have changed since.
func (d *Dir) dropUnfinishedConversion() error {
	if d.first != noEtcd && d.current().Etcd == etcdConverted && d.etcd("").Exists() {
		return d.unstamp()
	}
	return nil
}

// SetEtcdAside makes the directory an ordinary one, while the engines are open. No etcd may
// be running on it. The log stays where it is until the next start. It may be called again.
func (d *Dir) SetEtcdAside(walDir string) error {
	if !d.BesideEtcd() {
		return d.clearAfterEtcd()
	}
	etcd := d.etcd(walDir)
	enter := func(stage etcdStage) error {
		return d.update(func(r *record) error {
			r.Etcd = stage
			return nil
		})
	}
	// The bar keeps etcd off from before the first step until after the last.
	steps := []func() error{
		etcd.Bar,
		func() error {
			if d.current().Etcd != etcdCopied {
				return nil
			}
			return enter(etcdReplaced)
		},
		etcd.SetMemberAside,
		etcd.SetWALAside,
		// An ordinary stamp with no "member" beside it would be refused, as the work of a script.
		func() error { return d.writeMemberFile(d.current()) },
		func() error { return enter(noEtcd) },
		d.clearAfterEtcd,
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return fmt.Errorf("set etcd's files in %s aside: %w", d.top, err)
		}
		failpoint.Reach("setting-etcd-aside")
	}
	return nil
}

// clearAfterEtcd deletes what a replacement in place kept beside etcd's files, once those have gone.
func (d *Dir) clearAfterEtcd() error {
	if d.BesideEtcd() {
		return nil
	}
	return errors.Join(d.etcd("").RemovePrivate(), d.etcd("").Unbar())
}
