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
)

func damagedf(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrDamaged, fmt.Sprintf(format, args...))
}
