//go:build !linux

package disk

import "errors"

// Small needs Linux.
type Small struct{}

// NewSmall fails with [errors.ErrUnsupported].
func NewSmall(string, int64) (*Small, error) { return nil, errors.ErrUnsupported }

// Attach fails with [errors.ErrUnsupported].
func (*Small) Attach() error { return errors.ErrUnsupported }

// Leave fails with [errors.ErrUnsupported].
func (*Small) Leave(int64) error { return errors.ErrUnsupported }

// Close does nothing.
func (*Small) Close() error { return nil }
