package backendsuite

import (
	"context"
	"errors"
	"math/rand/v2"
	"runtime"
	"sync"

	. "github.com/onsi/gomega"

	"github.com/rungkv/rung/conformance/internal/operations"
	"github.com/rungkv/rung/modules/core/backend"
)

// fixture holds the backend of one run of a spec. What it opens is closed after a failure too.
type fixture struct {
	Gomega
	ctx     context.Context
	test    string // the Go test that runs the suite
	driver  backend.Driver
	dir     string
	random  *rand.Rand
	cleanUp func(func()) // functions run last first
	skip    func(reason string)
	log     *operations.Log

	// synced is the last batch that a child has reported to be durable.
	synced int
	tears  int

	db    backend.Backend
	close func() error // closes db, once
}

func (t *fixture) must(err error) { t.ExpectWithOffset(1, err).To(Succeed()) }

// open opens t.dir as t.db.
func (t *fixture) open() { t.openWith(backend.Options{}) }

func (t *fixture) openWith(opts backend.Options) {
	t.log.Add("Open(ReadOnly: %t)", opts.ReadOnly)
	db, err := t.driver.Open(t.dir, opts)
	t.must(err)
	t.db = recorded{db, t.log}
	t.close = t.closeOnce(t.db.Close)
}

func (t *fixture) reopen() {
	t.must(t.close())
	t.open()
}

// closeOnce wraps end so that it runs once: when called, or else after the spec.
func (t *fixture) closeOnce(end func() error) func() error {
	once := sync.OnceValue(end)
	t.cleanUp(func() { t.must(once()) })
	return once
}

// view returns a view and the function that closes it.
func (t *fixture) view() (backend.Reader, func() error) {
	v, err := t.db.View()
	t.must(err)
	return v, t.closeOnce(v.Close)
}

func (t *fixture) read(f func(backend.Reader)) {
	v, err := t.db.View()
	t.must(err)
	defer func() { t.must(v.Close()) }()
	f(v)
}

// attempt runs f in a batch, which is committed if f returns true.
func (t *fixture) attempt(f func(backend.Batch) bool) {
	b, err := t.db.Batch()
	t.must(err)
	commit := false
	defer func() {
		if commit {
			t.must(b.Commit())
		} else {
			b.Discard()
		}
	}()
	commit = f(b)
}

func (t *fixture) write(f func(backend.Batch)) {
	t.attempt(func(b backend.Batch) bool {
		f(b)
		return true
	})
}

// commit applies changes as one batch, to the backend and to m.
func (t *fixture) commit(m model, changes ...change) {
	t.must(commit(t.db, changes))
	m.apply(changes)
}

// holds checks that a new view equals m.
func (t *fixture) holds(m model) {
	t.read(func(r backend.Reader) { t.must(m.compare(r)) })
}

// everywhere writes changes and runs check on each place in which an engine may
// keep them: the open batch, memory, synced files, and reopened files.
func (t *fixture) everywhere(changes []change, check func(backend.Reader)) {
	t.write(func(b backend.Batch) {
		t.must(apply(b, changes))
		check(b)
	})
	t.read(check)
	t.must(t.db.Sync())
	t.read(check)
	t.reopen()
	t.read(check)
}

// repeat runs step over and over beside the spec, and at least once. Stopping
// waits for it and returns its error.
func (t *fixture) repeat(step func() error) (stop func() error) {
	quit, result := make(chan struct{}), make(chan error, 1)
	go func() {
		for {
			err := step()
			runtime.Gosched() // a step with nothing to do must not starve the spec
			select {
			case <-quit:
			default:
				if err == nil {
					continue
				}
			}
			result <- err
			return
		}
	}()
	return t.closeOnce(func() error {
		close(quit)
		return <-result
	})
}

func commit(db backend.Backend, changes []change) error {
	b, err := db.Batch()
	if err != nil {
		return err
	}
	if err := apply(b, changes); err != nil {
		b.Discard()
		return err
	}
	return b.Commit()
}

func apply(b backend.Batch, changes []change) error {
	var err error
	for _, c := range changes {
		if c.deleted {
			err = errors.Join(err, b.Delete(c.table, []byte(c.key)))
		} else {
			err = errors.Join(err, b.Put(c.table, []byte(c.key), []byte(c.value)))
		}
	}
	return err
}
