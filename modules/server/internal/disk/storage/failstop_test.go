package storage

import (
	"errors"
	"testing"

	"github.com/rungkv/rung/modules/core/backend"
)

// failing is an engine whose every read ends with err.
type failing struct {
	backend.Driver
	backend.Backend
	err error
}

type failingView struct {
	backend.View
	err error
}

type failingCursor struct {
	backend.Cursor
	err error
}

func (f failing) Open(string, backend.Options) (backend.Backend, error) { return f, nil }

func (f failing) View() (backend.View, error) { return failingView{err: f.err}, nil }

func (v failingView) Get(backend.Table, []byte) ([]byte, bool, error) { return nil, false, v.err }

func (v failingView) Cursor(backend.Table, []byte, []byte) backend.Cursor {
	return failingCursor{err: v.err}
}

func (c failingCursor) Close() error { return c.err }

func TestOnlyAFailedReadStops(t *testing.T) {
	for outcome, want := range map[error]int{nil: 0, backend.ErrKeySize: 0, errors.New("bad checksum"): 2} {
		stops := 0
		opened, err := FailStop(failing{err: outcome}, func(cause error) {
			if stops++; !errors.Is(cause, outcome) {
				t.Errorf("%v was reported as %v", outcome, cause)
			}
		}).Open("", backend.Options{})
		if err != nil {
			t.Fatal(err)
		}
		v, err := opened.View()
		if err != nil {
			t.Fatal(err)
		}
		_, _, fromGet := v.Get(0, nil)
		fromCursor := v.Cursor(0, nil, nil).Close()
		if fromGet != outcome || fromCursor != outcome || stops != want {
			t.Errorf("%v gave %v and %v, and %d stops", outcome, fromGet, fromCursor, stops)
		}
	}
}
