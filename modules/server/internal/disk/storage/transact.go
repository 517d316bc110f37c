package storage

import (
	"errors"

	"github.com/rungkv/rung/modules/core/backend"
)

// Viewer is a backend, or the state machine that owns one.
type Viewer interface {
	View() (backend.View, error)
}

// Read calls read with the committed state.
func Read(from Viewer, read func(backend.View) error) error {
	view, err := from.View()
	if err != nil {
		return err
	}
	return errors.Join(read(view), view.Close())
}

// Write commits what write puts in a batch, or nothing if it fails. It does not
// sync.
func Write(to backend.Backend, write func(backend.Batch) error) error {
	b, err := to.Batch()
	if err != nil {
		return err
	}
	if err := write(b); err != nil {
		b.Discard()
		return err
	}
	return b.Commit()
}
