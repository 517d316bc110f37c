package storage

import (
	"errors"
	"fmt"

	"github.com/rungkv/rung/modules/core/backend"
)

// FailStop returns a driver whose views pass each failed read to stop, as well as
// to their caller. Stop is called from any goroutine, and must not block.
//
// A failed write halts the state machine. A failed read would only fail its
// caller, and a member with damaged data would go on taking clients, and
// perhaps leading, until its next write.
func FailStop(d backend.Driver, stop func(error)) backend.Driver { return driver{d, stop} }

type reporter func(error)

func (report reporter) pass(err error) error {
	if err != nil && !errors.Is(err, backend.ErrKeySize) {
		report(fmt.Errorf("the stored state cannot be read; if it is damaged, replace this member or restore a backup: %w", err))
	}
	return err
}

type driver struct {
	backend.Driver
	reporter
}

func (d driver) Open(dir string, opts backend.Options) (backend.Backend, error) {
	opened, err := d.Driver.Open(dir, opts)
	if err != nil {
		return nil, err
	}
	return &store{opened, d.reporter}, nil
}

type store struct {
	backend.Backend
	reporter
}

func (s *store) View() (backend.View, error) {
	opened, err := s.Backend.View()
	if err != nil {
		return nil, s.pass(err)
	}
	return &view{opened, s.reporter}, nil
}

type view struct {
	backend.View
	reporter
}

func (v *view) Get(t backend.Table, key []byte) ([]byte, bool, error) {
	value, found, err := v.View.Get(t, key)
	return value, found, v.pass(err)
}

func (v *view) Cursor(t backend.Table, lower, upper []byte) backend.Cursor {
	return &cursor{v.View.Cursor(t, lower, upper), v.reporter}
}

type cursor struct {
	backend.Cursor
	reporter
}

func (c *cursor) Close() error { return c.pass(c.Cursor.Close()) }
