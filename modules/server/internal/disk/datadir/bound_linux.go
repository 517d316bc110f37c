package datadir

import "golang.org/x/sys/unix"

// isBound reports whether path is a mount point, even of its parent's file system.
func isBound(path string) bool {
	var found unix.Statx_t
	return unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW, 0, &found) == nil && found.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
}
