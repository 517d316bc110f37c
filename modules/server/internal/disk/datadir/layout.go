package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/base/failpoint"
	"github.com/rungkv/rung/modules/server/internal/release"
)

// nested reports whether a storage version keeps the data in "member".
func nested(storage version.Version) bool {
	return release.All().Enabled(storage, release.MemberDirectory)
}

// nested reports whether a stamp keeps the data in "member".
func (r record) nested() bool { return r.Etcd == noEtcd && nested(r.Storage) }

// entry returns where one of the member's files is, or is to be made. It holds in both
// layouts and between them, but only while d.writing keeps the layout from changing.
func (d *Dir) entry(name string) string {
	if present(d.inner(stampName)) || !present(d.outer(name)) && present(d.inner(name)) {
		return d.inner(name)
	}
	return d.outer(name)
}

// lasting returns a path to a directory that stays valid when the layout changes.
func (d *Dir) lasting(name string) string {
	if !d.tidied {
		return d.entry(name) // the links may be missing, and nothing will move out
	}
	return d.outer(name)
}

func (d *Dir) outer(name string) string { return filepath.Join(d.top, name) }

func (d *Dir) inner(name string) string { return filepath.Join(d.top, memberName, name) }

// isShortcut reports whether path is a link to the same name in "member". Such a link
// is never data.
func isShortcut(path string) bool {
	target, err := os.Readlink(path)
	return err == nil && target == filepath.Join(memberName, filepath.Base(path))
}

func makeShortcut(path string) error {
	if isShortcut(path) {
		return nil
	}
	return os.Symlink(filepath.Join(memberName, filepath.Base(path)), path)
}

// present reports whether path is an entry other than a shortcut.
func present(path string) bool {
	_, err := os.Lstat(path)
	return err == nil && !isShortcut(path)
}

// hasShortcut reports whether a name stays valid at the top: for the engines, and so that
// every release finds the stamp and can name its storage version.
func hasShortcut(name string) bool {
	return name == stampName || name == logName || name == scratchName || isGeneration(name)
}

// makeDir makes one of the member's directories.
func (d *Dir) makeDir(name string) error {
	path := d.entry(name)
	if err := os.Mkdir(path, dirMode); err != nil || path == d.outer(name) {
		return err
	}
	return makeShortcut(d.outer(name))
}

// sync makes the names of the member's files durable.
func (d *Dir) sync() error {
	if isDir(d.outer(memberName)) {
		return d.syncDirs(d.outer(memberName), d.top)
	}
	return d.syncDirs(d.top)
}

// exchange is a variable so that tests can be on a file system that lacks it.
var exchange = exchangeNames

// displace renames from to a name that holds something disposable of another type. That
// ends up at from, or is deleted if the file system cannot exchange two names. Only then
// is there an instant with nothing at to.
func displace(from, to string) error {
	err := exchange(from, to)
	if errors.Is(err, errors.ErrUnsupported) || errors.Is(err, syscall.EINVAL) || errors.Is(err, fs.ErrNotExist) {
		return inOrder(remove(to), rename(from, to))
	}
	if err != nil {
		return &os.LinkError{Op: "exchange", Old: from, New: to, Err: err}
	}
	return nil
}

// checkMovable refuses a change of layout that could not be finished.
func (d *Dir) checkMovable(to version.Version) error {
	from := d.top
	if !nested(to) {
		from = d.outer(memberName)
		if !isOwnFolder(from) {
			return fmt.Errorf("storage version %s keeps the data at the top of %s, but %s is a link or a mount point: "+
				"stop the member, and make it a plain directory", to, d.top, from)
		}
	}
	entries, err := os.ReadDir(from)
	for _, e := range entries {
		switch path := filepath.Join(from, e.Name()); {
		case !present(path) || nested(to) && !owned(e) || e.Name() == memberName || e.Name() == snapName:
		case e.IsDir() && !isOwnFolder(path):
			return fmt.Errorf("storage version %s keeps the data elsewhere in %s, and %s is a mount point, which cannot be moved: "+
				"stop the member and unmount it; for the log's own disk, use --wal-dir", to, d.top, path)
		case !nested(to) && present(d.outer(e.Name())):
			return fmt.Errorf("storage version %s keeps the data at the top of %s, where %s is in the way of %s: move one of them away",
				to, d.top, e.Name(), path)
		}
	}
	return err
}

// isOwnFolder reports whether path is a directory, and neither a link nor a mount point.
func isOwnFolder(path string) bool {
	var own, parent syscall.Stat_t
	return syscall.Lstat(path, &own) == nil && own.Mode&syscall.S_IFMT == syscall.S_IFDIR &&
		syscall.Stat(filepath.Dir(path), &parent) == nil && own.Dev == parent.Dev
}

// moveIn takes the data into "member", or finishes doing so. The stamp goes last.
func (d *Dir) moveIn() error {
	if present(d.inner(stampName)) {
		return nil
	}
	if !exists(d.inner(snapName)) {
		failpoint.Reach("layout-moved-in")
		next := d.outer(nextMemberName)
		err := inOrder(remove(next), func() error { return os.Mkdir(next, dirMode) }, d.keepOwner, func() error {
			return errors.Join(d.writeSynced(filepath.Join(next, snapName), []byte(snapNotice)), d.syncDirs(next))
		}, d.replaceMember)
		if err != nil {
			return err
		}
	}
	entries, err := os.ReadDir(d.top)
	if err != nil {
		return err
	}
	for _, e := range entries {
		if name := e.Name(); owned(e) && name != stampName && name != nextMemberName && name != firstStampName && present(d.outer(name)) {
			if err := d.takeIn(name); err != nil {
				return err
			}
			failpoint.Reach("layout-moved-in")
		}
	}
	return inOrder(d.sync, func() error { return d.takeIn(stampName) }, d.sync, d.lockMember, d.keepOwner)
}

func (d *Dir) takeIn(name string) error {
	outer, inner := d.outer(name), d.inner(name)
	if err := d.makeAbsolute(outer); err != nil {
		return err
	}
	if !hasShortcut(name) {
		return os.Rename(outer, inner)
	}
	shortcut := func(path string) func() error { return func() error { return makeShortcut(path) } }
	return inOrder(shortcut(inner), func() error { return displace(outer, inner) }, shortcut(outer))
}

// moveOut takes the data to the top, the stamp first, and leaves a plain file as "member".
// What else is in that directory goes along, so that nothing of the operator's is lost.
func (d *Dir) moveOut(r record) error {
	// A lookup that has read a shortcut just before its exchange meets it again in
	// "member". This link leads it on to the top.
	back := d.inner(memberName)
	sync := func() error { return d.syncDirs(d.top, d.outer(memberName)) } // the destination first
	if err := inOrder(link("..", back), func() error { return d.takeOut(stampName) }, sync); err != nil {
		return err
	}
	entries, err := os.ReadDir(d.outer(memberName))
	if err != nil {
		return err
	}
	for _, e := range entries {
		if name := e.Name(); name != memberName && name != snapName && present(d.inner(name)) {
			if err := d.takeOut(name); err != nil {
				return err
			}
			failpoint.Reach("layout-moved-out")
		}
	}
	return inOrder(sync, func() error { return d.writeMemberFile(r) })
}

func (d *Dir) takeOut(name string) error {
	if err := d.makeAbsolute(d.inner(name)); err != nil {
		return err
	}
	return displace(d.inner(name), d.outer(name))
}

// makeAbsolute keeps a link that an operator made from changing its meaning when it moves.
func (d *Dir) makeAbsolute(path string) error {
	target, notLink := os.Readlink(path)
	if notLink != nil || filepath.IsAbs(target) {
		return nil //nolint:nilerr // it is no link
	}
	home, err := filepath.Abs(filepath.Dir(path))
	if err == nil {
		home, err = filepath.EvalSymlinks(home)
	}
	if err != nil {
		return err
	}
	next := d.outer(nextMemberName)
	return inOrder(remove(next), link(filepath.Join(home, target), next), rename(next, path))
}

// sweep durably deletes all that is Rung's, but for the entries to keep, which get their
// shortcuts. Those at the top may be of another "member" that was here before.
func (d *Dir) sweep(keep ...string) error {
	// The stamp that makes these files stale may not be durable yet.
	if err := inOrder(d.checkWritable, d.sync); err != nil {
		return err
	}
	folders, inside := []string{d.top}, present(d.inner(stampName))
	if inside {
		folders = append(folders, d.outer(memberName))
	}
	for _, folder := range folders {
		entries, err := os.ReadDir(folder)
		if err != nil {
			return err
		}
		for _, e := range entries {
			path := filepath.Join(folder, e.Name())
			kept := slices.Contains(keep, e.Name()) && (path == d.entry(e.Name()) && present(path) || inside && isShortcut(path))
			if owned(e) && !kept && e.Name() != firstStampName && e.Name() != stampName {
				if err := os.RemoveAll(path); err != nil {
					return err
				}
			}
		}
	}
	// A copy of the stamp is deleted last, because only it shows that the other files at the
	// top are copies.
	if stamp := d.outer(stampName); inside && present(stamp) || !inside && isShortcut(stamp) {
		if err := inOrder(d.sync, remove(stamp)); err != nil {
			return err
		}
	}
	for _, name := range keep {
		if inside && hasShortcut(name) {
			if err := makeShortcut(d.outer(name)); err != nil {
				return err
			}
		}
	}
	// The first stamp goes last, as it is what marks the rest as disposable.
	if !slices.Contains(keep, firstStampName) {
		return inOrder(d.sync, remove(d.outer(firstStampName)))
	}
	return d.sync()
}
