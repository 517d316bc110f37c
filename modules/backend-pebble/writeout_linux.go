package pebble

import (
	"errors"

	"golang.org/x/sys/unix"
)

// startWriteOut waits for a file's pages that are being written, and starts on the rest
// up to length. Only the ext file systems are trusted to, since some ignore the call.
func startWriteOut(fd uintptr, length int64) error {
	var stat unix.Statfs_t
	if unix.Fstatfs(int(fd), &stat) != nil || stat.Type != unix.EXT4_SUPER_MAGIC {
		return errors.ErrUnsupported
	}
	return unix.SyncFileRange(int(fd), 0, length, unix.SYNC_FILE_RANGE_WAIT_BEFORE|unix.SYNC_FILE_RANGE_WRITE)
}
