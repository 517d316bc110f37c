package writeback

import (
	"bytes"
	"cmp"
	"sync"
	"sync/atomic"

	"github.com/rungkv/rung/modules/core/backend"
)

// skipsPerLoad is how many deleted rows cursors step over before the rows in memory are
// loaded early. That takes them about as long as a small load does.
const skipsPerLoad = 200_000

// base is a view of the engine, which stays open until its last user has gone.
type base struct {
	backend.View
	users atomic.Int32
	// skipped counts the deletions above it that cursors have stepped over, and cluttered
	// asks for an early load.
	skipped   atomic.Int64
	cluttered signal
}

// layers is one state of the backend.
type layers struct {
	// frozen may be nil.
	active, frozen *generation
	base           *base
}

// hold keeps the layers readable until release.
func (l layers) hold() layers {
	l.active.arena.users.Add(1)
	if l.frozen != nil {
		l.frozen.arena.users.Add(1)
	}
	l.base.users.Add(1)
	return l
}

func (l layers) release() error {
	l.active.arena.release()
	if l.frozen != nil {
		l.frozen.arena.release()
	}
	if l.base.users.Add(-1) > 0 {
		return nil
	}
	return l.base.Close()
}

func (l layers) get(t backend.Table, key []byte) ([]byte, bool, error) {
	row, found := l.active.find(t, key)
	if !found {
		row, found = l.frozen.find(t, key)
	}
	switch {
	case !found:
		return l.base.Get(t, key)
	case row.Deleted:
		return nil, false, nil
	default:
		return bytes.Clone(row.Value), true, nil
	}
}

// noteSkipped asks for an early load, after which the engine can drop the rows.
func (l layers) noteSkipped(rows int64) {
	if skipped := &l.base.skipped; rows > 0 && skipped.Add(rows) >= skipsPerLoad {
		skipped.Store(0)
		l.base.cluttered.raise()
	}
}

// view is what the views taken between two commits share.
//
// Its content never changes, but the latest one follows that content as it moves into
// the engine. So the view that an idle server holds keeps no rows in memory, and no
// replaced file alive.
type view struct {
	users atomic.Int32

	mu     sync.RWMutex // changing layers also takes the backend's mutex
	layers layers
}

// newView returns a view with one user.
func newView(l layers) *view { return (&view{layers: l.hold()}).share() }

func (v *view) share() *view {
	v.users.Add(1)
	return v
}

func (v *view) Close() error {
	if v.users.Add(-1) > 0 {
		return nil
	}
	return v.layers.release()
}

// move switches to layers of equal content, and returns the former ones for release.
func (v *view) move(to layers) (from layers) {
	v.mu.Lock()
	defer v.mu.Unlock()
	from, v.layers = v.layers, to.hold()
	return from
}

// hold returns the present layers, for the caller to release.
func (v *view) hold() layers {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.layers.hold()
}

func (v *view) Get(t backend.Table, key []byte) (value []byte, found bool, err error) {
	l := v.hold()
	value, found, err = l.get(t, key)
	return value, found, cmp.Or(err, l.release())
}

func (v *view) Cursor(t backend.Table, lower, upper []byte) backend.Cursor {
	return v.hold().cursor(t, lower, upper)
}
