package datadir

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

const replaceAdvice = "remove this member from the cluster and add it again with an empty directory, or restore a backup"

// readRecord reads the stamp, in either layout. It refuses a directory that has none, and
// yet is no place for a new member.
func (d *Dir) readRecord() (r record, found bool, err error) {
	if draft := d.outer(nextMemberName); present(filepath.Join(draft, stampName)) {
		return record{}, false, fmt.Errorf("data directory %s is %w: %s holds a member's data, and Rung needs that name. Rename it", d.top, ErrMixed, draft)
	}
	file, err := os.ReadFile(d.outer(stampName))
	if isMissing(err) {
		file, err = os.ReadFile(d.inner(stampName))
	}
	if isMissing(err) {
		return record{}, false, d.checkUnstamped()
	}
	if err != nil {
		return record{}, false, fmt.Errorf("read data directory: %w", err)
	}
	if r, err = decodeRecord(file); err != nil {
		return record{}, false, fmt.Errorf("the stamp of data directory %s is %w (%w): %s", d.top, ErrDamaged, err, replaceAdvice)
	}
	if r.nested() && isFile(d.outer(snapName)) && !isDir(d.inner("")) {
		return record{}, false, d.notTheTop()
	}
	return r, true, nil
}

func isMissing(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

func (d *Dir) notTheTop() error {
	return fmt.Errorf("%s is %w: it is what a data directory holds as %q. Give it that name, and --data-dir the directory that it is in",
		d.top, ErrNotTheTop, memberName)
}

func (d *Dir) checkUnstamped() error {
	member := d.outer(memberName)
	switch {
	case d.BesideEtcd():
	case d.etcd("").Exists():
		return fmt.Errorf("data directory %[1]s was %[2]w, and Rung has not changed it. The server of release %[4]s or later replaces etcd on it in place. "+
			"To import it instead, take a backup with "+
			"`etcdctl snapshot save backup.db` and run `rung snapshot restore backup.db --data-dir NEW`; if etcd was stopped cleanly, "+
			"`rung snapshot restore %[3]s --skip-hash-check --data-dir NEW` also works",
			d.top, ErrEtcd, filepath.Join(d.inner(snapName), "db"), inPlaceRelease())
	case exists(d.outer(snapName), "db"), filepath.Base(d.top) == memberName && present(filepath.Join(d.top, "..", stampName)):
		return d.notTheTop()
	}
	for _, folder := range []string{d.top, member} {
		if name, err := dataIn(folder); err != nil {
			return err
		} else if name != "" {
			return fmt.Errorf("data directory %s is %w: it holds %s but no stamp. If it never was Rung's, choose another --data-dir; otherwise %s",
				d.top, ErrDamaged, filepath.Join(folder, name), replaceAdvice)
		}
	}
	switch {
	case d.BesideEtcd(), !present(member), isEmptyFolder(member), isFile(member) && exists(d.outer(firstStampName)):
		return nil
	case isFile(member):
		return fmt.Errorf("data directory %[1]s is %[2]w: it holds the plain file %[3]s, but not the data that was beside that file. "+
			"Put back the whole directory that it came from, or a backup; to start without data, delete %[3]s", d.top, ErrDamaged, member)
	}
	return fmt.Errorf("data directory %[1]s is %[2]w: %[3]s is a link, a mount point or a directory with other files, and Rung needs that name. "+
		"Move it away; to keep the data on that disk, name a directory there with --data-dir", d.top, ErrNotEmpty, member)
}

// dataIn returns the name of some of a member's data in a folder, unless that is only what
// an interrupted creation left.
func dataIn(folder string) (name string, err error) {
	entries, err := os.ReadDir(folder)
	if isMissing(err) || exists(folder, firstStampName) {
		return "", nil
	}
	if err != nil {
		return "", fmt.Errorf("read data directory: %w", err)
	}
	for _, e := range entries {
		if holdsData(e.Name()) && present(filepath.Join(folder, e.Name())) {
			return e.Name(), nil
		}
	}
	return "", nil
}

// checkStamped refuses a directory of which a script has moved or replaced only a part.
func (d *Dir) checkStamped() error {
	member := d.outer(memberName)
	switch {
	case d.current().Etcd != noEtcd:
		return d.checkEtcdStage()
	case present(d.inner(stampName)):
		if name, err := dataIn(d.top); err != nil {
			return err
		} else if (name != "" || present(d.outer(stampName))) && !d.shortcutsWereCopied() {
			return fmt.Errorf("data directory %[1]s is %[2]w: it holds one member's data in %[3]s, and more beside that. Nothing was changed. "+
				"Move %[3]s into an empty directory to serve it, or replace it with an empty file to serve the other", d.top, ErrMixed, member)
		}
		if !nested(d.StorageVersion()) {
			return fmt.Errorf("%s is %w: %s is a data directory itself, of storage version %s. Name that with --data-dir",
				d.top, ErrNotTheTop, member, d.StorageVersion())
		}
		if !isFile(d.inner(snapName)) {
			return fmt.Errorf("data directory %[1]s is %[2]w: the plain file %[3]s has been deleted or replaced, but the data is beside it. Nothing was changed. "+
				"To be rid of that data or replace it, move all of %[4]s; to keep serving it, make %[3]s an empty file", d.top, ErrMixed, d.inner(snapName), member)
		}
		return nil
	case !nested(d.StorageVersion()):
		return d.checkMemberFile()
	case isFile(member), isFile(d.inner(snapName)), present(d.outer(nextMemberName)) && !isDir(d.inner(snapName)):
		return nil // a change of layout was interrupted
	}
	return fmt.Errorf("data directory %[1]s is %[2]w: %[3]s has been moved away or replaced, but there is data beside it. Nothing was changed. "+
		"To be rid of that data, move the whole directory; to serve it, make %[3]s an empty file", d.top, ErrMixed, member)
}

// shortcutsWereCopied reports whether the data at the top only repeats that in "member", as
// after a copy that follows links, such as scp's. Each start changes the stamp, so neither has run since.
func (d *Dir) shortcutsWereCopied() bool {
	outer, errOuter := os.ReadFile(d.outer(stampName))
	inner, errInner := os.ReadFile(d.inner(stampName))
	return errOuter == nil && errInner == nil && present(d.outer(stampName)) && bytes.Equal(outer, inner)
}

// checkWritable refuses to go on after a failure, or once a script has put other data in the place
// of this process's: the lock does not stop that, and files are reached by path. The caller holds d.writing.
func (d *Dir) checkWritable() error {
	if d.failed != nil {
		return d.failed
	}
	for _, path := range []string{d.outer(stampName), d.inner(stampName)} {
		file, _ := os.ReadFile(path) // only a sound stamp shows other data
		if found, err := decodeRecord(file); err == nil && found != d.current() {
			return fmt.Errorf("data directory %s is %w: %s was put there while this process ran. Start it again", d.top, ErrMixed, path)
		}
	}
	return nil
}
