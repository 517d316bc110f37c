//go:build !linux

package disk

import "errors"

// Supported reports whether Attach works on this system.
func Supported() bool { return false }

// Attach needs Linux.
func (d *Disk) Attach() error { return errors.New("a simulated disk needs Linux") }
