package raftlog

import (
	"errors"
	"os"
	"syscall"
)

// SyncData skips the file's timestamps, which would cost a journal commit.
func (f dataFile) SyncData() error {
	for {
		err := syscall.Fdatasync(int(f.Fd()))
		if !errors.Is(err, syscall.EINTR) {
			return os.NewSyscallError("fdatasync", err)
		}
	}
}
