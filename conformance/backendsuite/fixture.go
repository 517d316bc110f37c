package backendsuite

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"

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

	fail types.GomegaFailHandler
	// circumstances describes the last loss of power, for the message of a failure.
	circumstances string

	series *series
	// synced is the last batch that a child has reported to be durable.
	synced int

	db    recorded
	close func() error // closes db, once
}

// start prepares the fixture for one run of a spec. fail must panic.
func (t *fixture) start(seed, round uint64, fail types.GomegaFailHandler) *fixture {
	t.log, t.random = new(operations.Log), rand.New(rand.NewPCG(seed, round))
	t.fail = func(message string, skip ...int) {
		message = strings.TrimSpace(fmt.Sprintf("%s\nThe seed was %d. %s", message, seed, t.circumstances))
		t.log.Explaining(fail)(message, 1+append(skip, 0)[0])
	}
	t.Gomega, t.series = NewGomega(t.fail), newSeries(t.random.Uint64(), false)
	return t
}

func (t *fixture) must(err error) {
	if err != nil {
		t.fail(err.Error(), 1)
	}
}

// newRandom returns a source for another goroutine.
func (t *fixture) newRandom() *rand.Rand { return rand.New(rand.NewPCG(t.random.Uint64(), 0)) }

// open opens t.dir as t.db.
func (t *fixture) open() { t.openWith(closeKeeps, backend.Options{}) }

func (t *fixture) openWith(needs rule, opts backend.Options) {
	t.log.Add("Open(ReadOnly: %t)", opts.ReadOnly)
	db, err := t.driver.Open(t.dir, opts)
	t.must(needs.blame(err))
	t.db = recorded{db, t.log}
	t.close = t.closeOnce(t.db.Close)
}

func (t *fixture) reopen() {
	t.must(t.close())
	t.open()
}

// closeOnce wraps end so that it runs once: when called, or else after the spec.
func (t *fixture) closeOnce(end func() error) func() error {
	once := func() error {
		first := end
		if end = nil; first == nil {
			return nil
		}
		return first()
	}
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
func (t *fixture) commit(m *model, changes ...change) {
	t.must(commit(t.db, changes))
	*m = m.with(changes)
}

// holds checks that a new view equals m, as a rule requires.
func (t *fixture) holds(needs rule, m model) {
	t.read(func(r backend.Reader) { t.must(needs.blame(m.compare(r))) })
}

// someChanges returns changes to small rows.
func (t *fixture) someChanges(n int) []change { return randomChanges(t.random, t.series.rows, n) }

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
	_, err := applyKeeping(b, changes)
	return err
}

// applyKeeping returns the slices that it gave to the batch.
func applyKeeping(b backend.Batch, changes []change) (given [][]byte, err error) {
	for _, c := range changes {
		key, value := []byte(c.key), []byte(c.value)
		if given = append(given, key, value); c.deleted {
			err = errors.Join(err, b.Delete(c.table, key))
		} else {
			err = errors.Join(err, b.Put(c.table, key, value))
		}
	}
	return given, err
}
