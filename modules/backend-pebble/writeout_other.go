//go:build !linux

package pebble

import "errors"

func startWriteOut(uintptr, int64) error { return errors.ErrUnsupported }
