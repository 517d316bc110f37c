//go:build !linux && !darwin

package datadir

import "errors"

func exchangeNames(_, _ string) error { return errors.ErrUnsupported }
