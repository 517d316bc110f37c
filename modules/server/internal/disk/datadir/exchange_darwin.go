package datadir

import "golang.org/x/sys/unix"

func exchangeNames(a, b string) error { return unix.RenamexNp(a, b, unix.RENAME_SWAP) }
