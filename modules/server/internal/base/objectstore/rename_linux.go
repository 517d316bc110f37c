package objectstore

import "golang.org/x/sys/unix"

// renameExclusively is for a file system without hard links, such as SMB or exFAT.
func renameExclusively(file, target string) error {
	err := unix.Renameat2(unix.AT_FDCWD, file, unix.AT_FDCWD, target, unix.RENAME_NOREPLACE)
	if err == unix.EINVAL || err == unix.ENOSYS {
		return errNoExclusiveName
	}
	return err
}
