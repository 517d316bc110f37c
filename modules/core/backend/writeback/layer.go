package writeback

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/rungkv/rung/modules/core/backend"
)

// Store is an engine beneath the layer. Its methods are safe for concurrent use, and one
// Load runs at a time. The others are as in [backend.Backend].
type Store interface {
	backend.Loader
	View() (backend.View, error)
	Size() backend.Size
	Defragment(ctx context.Context) error
	Close() error

	// Err returns the failure after which the engine takes no more rows, or nil. Every
	// batch asks.
	Err() error
}

// signal wakes one goroutine.
type signal chan struct{}

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// layer is a backend that is made of a store.
type layer struct {
	store Store
	limit int

	full, cluttered, stop signal
	background            sync.WaitGroup

	// loading is held while the base is replaced, and is taken before mu.
	loading sync.Mutex

	// mu is never held during I/O.
	mu sync.Mutex
	// room signals a new active generation, or a failure.
	room    sync.Cond
	latest  *view
	failure error
}

// New returns a backend that loads its writes into store whenever they take limit bytes
// of memory, and at each Sync. Larger loads cost less for each row, but leave more of the
// Raft log to apply again after a crash. The backend closes store, and so does a failure
// of New.
func New(store Store, limit int) (backend.Backend, error) {
	l := &layer{store: store, limit: limit, full: make(signal, 1), cluttered: make(signal, 1), stop: make(signal)}
	l.room.L = &l.mu
	stored, err := l.newBase()
	if err != nil {
		return nil, errors.Join(err, store.Close())
	}
	l.latest = newView(layers{active: newGeneration(), base: stored})
	l.background.Go(l.loadInBackground)
	return l, nil
}

func (l *layer) newBase() (*base, error) {
	stored, err := l.store.View()
	return &base{View: stored, cluttered: l.cluttered}, err
}

func (l *layer) View() (backend.View, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.latest.share(), nil
}

func (l *layer) loadInBackground() {
	for err := error(nil); err == nil; {
		select {
		case <-l.stop:
			return
		case <-l.cluttered:
			err = l.Sync()
		case <-l.full:
			l.loading.Lock()
			err = l.loadFrozen()
			l.loading.Unlock()
		}
	}
}

func (l *layer) Sync() error {
	l.loading.Lock()
	defer l.loading.Unlock()
	if err := l.loadFrozen(); err != nil {
		return err
	}
	l.mu.Lock()
	l.freeze() // unless a commit has just done so
	l.mu.Unlock()
	if err := cmp.Or(l.loadFrozen(), l.store.Err()); err != nil {
		return l.fail(err)
	}
	return nil
}

// freeze starts a new active generation, if the present one holds anything and none is
// frozen. The caller holds mu.
func (l *layer) freeze() {
	if now := l.latest.layers; now.active.rows > 0 && now.frozen == nil {
		// The new layers hold all that the former ones did, so this closes nothing.
		_ = l.latest.move(layers{active: newGeneration(), frozen: now.active, base: now.base}).release()
		l.room.Broadcast()
	}
}

// freezeIfFull is freeze for a load in the background.
func (l *layer) freezeIfFull() {
	if l.latest.layers.active.size >= l.limit {
		l.freeze()
		l.full.raise()
	}
}

// loadFrozen passes any frozen generation to the store. The caller holds loading, which
// keeps it in use.
func (l *layer) loadFrozen() error {
	l.mu.Lock()
	frozen, failure := l.latest.layers.frozen, l.failure
	l.mu.Unlock()
	if frozen == nil || failure != nil {
		return failure
	}
	if err := l.store.Load(frozen.sortedRows()); err != nil {
		return l.fail(err)
	}
	return l.rebase(frozen)
}

// rebase moves the latest view onto the store as it is now, and drops the generation
// that has been loaded, if any has. The caller holds loading.
func (l *layer) rebase(loaded *generation) error {
	stored, err := l.newBase()
	if err != nil {
		return l.fail(err)
	}
	l.mu.Lock()
	next := l.latest.layers
	if next.base = stored; loaded != nil {
		next.frozen = nil
	}
	former := l.latest.move(next)
	l.freezeIfFull()
	l.mu.Unlock()
	if err := former.release(); err != nil {
		return l.fail(err)
	}
	return nil
}

// fail stops all writing, and returns the first failure.
func (l *layer) fail(err error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.failure = cmp.Or(l.failure, err)
	l.room.Broadcast()
	return l.failure
}

func (l *layer) Size() backend.Size { return l.store.Size() }

func (l *layer) Defragment(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := l.Sync(); err != nil {
		return err
	}
	if err := l.store.Defragment(ctx); err != nil {
		return err
	}
	// The base keeps the replaced files alive.
	l.loading.Lock()
	defer l.loading.Unlock()
	return l.rebase(nil)
}

func (l *layer) Close() error {
	close(l.stop)
	l.background.Wait()
	return cmp.Or(l.Sync(), l.latest.Close(), l.store.Close())
}
