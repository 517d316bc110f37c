package copying

import (
	"os"
	"syscall"
)

// Identity tells a file from its copies. A rename keeps it. The device is no part of
// it, because its number can change from one boot to the next.
type Identity struct {
	Inode uint64 `json:"inode"`
	// Born tells apart two files that had one inode. It is in nanoseconds of Unix time,
	// or zero if the system does not say.
	Born int64 `json:"born"`
}

// IdentityOf returns the identity of a file or a directory.
func IdentityOf(path string) (Identity, error) {
	info, err := os.Stat(path)
	if err != nil {
		return Identity{}, err
	}
	return Identity{Inode: info.Sys().(*syscall.Stat_t).Ino, Born: birthTime(path)}, nil
}
