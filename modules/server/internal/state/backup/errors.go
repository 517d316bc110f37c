package backup

import (
	"errors"
	"fmt"
)

var (
	// ErrDamaged means that a file is not a whole, unaltered backup.
	ErrDamaged = errors.New("the backup is damaged")

	// ErrTooNew means that a file has a layout later than any that Rung knows.
	ErrTooNew = errors.New("the backup is too new")

	errPartialCopy = errors.New("this member holds only a part of the cluster that it follows; back up that cluster, or wait until the copy is complete")
)

func damagedf(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrDamaged, fmt.Sprintf(format, args...))
}
