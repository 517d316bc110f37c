package host

import (
	"errors"
	"os"
	"syscall"
)

func (f osFile) SyncData() error {
	for {
		if err := syscall.Fdatasync(int(f.Fd())); !errors.Is(err, syscall.EINTR) {
			return os.NewSyscallError("fdatasync", err)
		}
	}
}
