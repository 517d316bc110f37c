package bbolt

import (
	"errors"
	"fmt"
	"runtime/debug"
	"syscall"

	bolterrors "go.etcd.io/bbolt/errors"
)

func corrupt(detail string) error {
	return fmt.Errorf("the bbolt file is corrupt (%s); replace this member or restore a backup", detail)
}

// catch, when deferred, turns bbolt's panic on a damaged page
// into an error.
func catch(err *error) {
	if cause := recover(); cause != nil {
		*err = corrupt(fmt.Sprint(cause))
	}
}

// guard is catch for code that reads the map, where damage can also lead to a
// fault. It remembers a failure, so that writing stops too:
//
//	defer f.guard(debug.SetPanicOnFault(true), &err)
func (f *file) guard(previous bool, err *error) {
	debug.SetPanicOnFault(previous)
	if cause := recover(); cause != nil {
		*err = corrupt(fmt.Sprint(cause))
	}
	if *err != nil {
		failure := *err
		f.damage.CompareAndSwap(nil, &failure)
	}
}

// explain adds what an operator should do.
func explain(err error) error {
	switch {
	case errors.Is(err, bolterrors.ErrTimeout):
		return fmt.Errorf("cannot lock the file; stop the process that uses it: %w", err)
	case errors.Is(err, bolterrors.ErrMaxSizeReached):
		return fmt.Errorf("the file has outgrown its memory map; start the member again to enlarge it: %w", err)
	case errors.Is(err, syscall.ENOSPC):
		return fmt.Errorf("the disk is full; free some space and start the member again: %w", err)
	case errors.Is(err, syscall.ENOMEM):
		return fmt.Errorf("cannot map the file; lift the limit on address space (ulimit -v): %w", err)
	case errors.Is(err, bolterrors.ErrInvalid), errors.Is(err, bolterrors.ErrChecksum), errors.Is(err, bolterrors.ErrVersionMismatch):
		return corrupt(err.Error())
	default:
		return err
	}
}
