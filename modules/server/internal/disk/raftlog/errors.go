package raftlog

import (
	"errors"
	"fmt"
	"syscall"
)

var (
	// ErrCorrupt means that synced data is damaged or missing.
	ErrCorrupt = errors.New("the Raft log is corrupt")

	// ErrReadOnly is returned by writes to a log that was opened read-only.
	ErrReadOnly = errors.New("the Raft log is open read-only")

	// ErrClosed is returned by writes to a closed log.
	ErrClosed = errors.New("the Raft log is closed")
)

func corrupt(path string, cause error) error {
	return fmt.Errorf("%w: %s: %w; remove this member and add it again with an empty data directory, or restore a backup",
		ErrCorrupt, path, cause)
}

// explain tells an operator what to do about a full disk.
func explain(dir string, err error) error {
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		return fmt.Errorf("the disk that holds %s is full; free some space and start the member again: %w", dir, err)
	}
	return err
}
