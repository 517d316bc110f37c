package datadir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// owner is the user that the service runs as.
type owner struct{ uid, gid int }

// findOwner returns the owner of the first path that exists and is not root's.
// It returns nil if there is none, or if this process does not run as root.
func findOwner(paths ...string) *owner {
	for _, path := range paths {
		var stat syscall.Stat_t
		if os.Geteuid() == 0 && syscall.Stat(path, &stat) == nil && stat.Uid != 0 {
			return &owner{int(stat.Uid), int(stat.Gid)}
		}
	}
	return nil
}

// keepOwner gives the files that root has made to the directory's owner, who
// could not open them otherwise.
func (d *Dir) keepOwner() error {
	if d.owner == nil {
		return nil
	}
	if err := d.keepLogOwner(); err != nil {
		return err
	}
	// The owner controls these paths, so no link may lead root out of them.
	root, err := os.OpenRoot(d.top)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	return fs.WalkDir(root.FS(), ".", func(path string, entry fs.DirEntry, err error) error {
		if path == "." {
			return err
		}
		mixed := filepath.Dir(path) == "." || filepath.Dir(path) == memberName
		ours := owned(entry) || !d.BesideEtcd() && (path == memberName || path == filepath.Join(memberName, snapName))
		if mixed && !ours {
			if entry.IsDir() {
				return fs.SkipDir
			}
			return nil
		}
		var info fs.FileInfo
		if err == nil {
			info, err = root.Lstat(path)
		}
		if err == nil && madeByRoot(info) {
			err = root.Lchown(path, d.owner.uid, d.owner.gid)
		}
		return unlessHarmless(err)
	})
}

// keepLogOwner is keepOwner for a log outside the directory. It changes the log only if
// the log's directory belongs to the same owner.
func (d *Dir) keepLogOwner() error {
	if _, linked := d.logLink(); !linked {
		return nil
	}
	root, err := os.OpenRoot(d.LogPath())
	if err != nil {
		return unlessHarmless(err)
	}
	defer func() { _ = root.Close() }()
	if info, err := root.Stat("."); err != nil || int(info.Sys().(*syscall.Stat_t).Uid) != d.owner.uid {
		return err
	}
	names, err := logFiles(root.FS())
	for _, name := range names {
		if info, missing := root.Lstat(name); missing == nil && madeByRoot(info) {
			err = errors.Join(err, unlessHarmless(root.Lchown(name, d.owner.uid, d.owner.gid)))
		}
	}
	return err
}

// giveToOwner is for directories that this process has just made.
func (d *Dir) giveToOwner(paths []string) (err error) {
	for _, path := range paths {
		if d.owner != nil {
			err = errors.Join(err, unlessHarmless(os.Lchown(path, d.owner.uid, d.owner.gid)))
		}
	}
	return err
}

// inheritOwner gives the directories that opening made to the owner of the one
// that they were made in.
func (d *Dir) inheritOwner() error {
	for _, path := range d.made {
		if d.owner = findOwner(filepath.Dir(path)); d.owner != nil {
			if err := unlessHarmless(os.Lchown(path, d.owner.uid, d.owner.gid)); err != nil {
				return err
			}
		}
	}
	return nil
}

// madeByRoot leaves out a file with several names, one of which may be outside
// the directory.
func madeByRoot(info fs.FileInfo) bool {
	stat, ok := info.Sys().(*syscall.Stat_t)
	return ok && stat.Uid == 0 && (info.IsDir() || stat.Nlink == 1)
}

// unlessHarmless ignores a file that its backend has just deleted, and a root
// that may not give files away, as in a container or on a network file system.
func unlessHarmless(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EINVAL) {
		return nil
	}
	return err
}
