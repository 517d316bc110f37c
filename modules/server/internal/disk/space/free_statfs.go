//go:build linux || darwin

package space

import "syscall"

// Free returns the bytes available under dir, or -1 if that is unknown.
func Free(dir string) int64 {
	var fs syscall.Statfs_t
	if err := syscall.Statfs(dir, &fs); err != nil {
		return -1
	}
	return int64(fs.Bavail * uint64(fs.Bsize))
}
