package undo

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/disk/backendtest"
	"github.com/rungkv/rung/modules/server/internal/disk/storage"
	"github.com/rungkv/rung/modules/server/internal/format/row"
	"github.com/rungkv/rung/modules/server/internal/format/tables"
)

const testTables, testWholeBytes, testPartBytes = 3, 4000, 1000

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// watched is an engine that tells of each commit.
type watched struct {
	*backendtest.Backend
	committed func(memory int)
}

func (w *watched) Batch() (backend.Batch, error) {
	b, err := w.Backend.Batch()
	return &watchedBatch{Batch: b, of: w}, err
}

type watchedBatch struct {
	backend.Batch
	of     *watched
	memory int
}

func (b *watchedBatch) Put(t backend.Table, key, value []byte) error {
	b.memory += row.Change{Key: key, Value: value}.Memory()
	return b.Batch.Put(t, key, value)
}

func (b *watchedBatch) Commit() error {
	defer b.of.committed(b.memory)
	return b.Batch.Commit()
}

// crash returns what the engine would open with if all its commits were durable.
func (w *watched) crash(t *testing.T) *watched {
	check(t, w.Sync())
	return &watched{w.Crash(), func(int) {}}
}

func rowsOf(t *testing.T, r backend.Reader) (rows []string) {
	for table := range backend.Table(testTables) {
		c := r.Cursor(table, nil, nil)
		for c.Next() {
			rows = append(rows, fmt.Sprintf("%d %q %q", table, c.Key(), c.Value()))
		}
		check(t, c.Close())
	}
	return rows
}

func stored(t *testing.T, b backend.Backend) (rows []string) {
	check(t, storage.Read(b, func(view backend.View) error { rows = rowsOf(t, view); return nil }))
	return rows
}

func hasProgress(t *testing.T, b backend.Backend) (found bool) {
	check(t, storage.Read(b, func(view backend.View) (err error) {
		_, found, err = view.Get(tables.Progress, []byte(tables.ProgressKey))
		return err
	}))
	return found
}

// fill makes the same changes for the same seed: runs of keys in order, and the
// progress row at the start and here and there.
func fill(b backend.Batch, seed uint64) (err error) {
	random, key := rand.New(rand.NewPCG(seed, 0)), 0
	for n := 0; n < 150 && err == nil; n++ {
		if key += random.IntN(3); random.IntN(10) == 0 {
			key = random.IntN(30)
		}
		c := row.Change{Table: backend.Table(random.IntN(testTables)), Key: fmt.Appendf(nil, "%03d", key), Deleted: random.IntN(3) == 0}
		if n == 0 || random.IntN(40) == 0 {
			c = row.Change{Table: tables.Progress, Key: []byte(tables.ProgressKey)}
		}
		c.Value = fmt.Appendf(nil, "%d.%d", seed, n)[:random.IntN(4)]
		err = c.Apply(b)
	}
	return err
}

func newStore(t *testing.T, seed uint64) (*store, *watched) {
	engine := &watched{backendtest.New(), func(int) {}}
	check(t, storage.Write(engine, func(b backend.Batch) error { return fill(b, seed) }))
	return &store{Backend: engine, wholeBytes: testWholeBytes, partBytes: testPartBytes}, engine
}

func expect(t *testing.T, what string, got, want []string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("%s: got\n%q, want\n%q", what, got, want)
	}
}

// expectRollBack also crashes after each step of the rollback, once over.
func expectRollBack(t *testing.T, engine *watched, want []string, again bool) {
	check(t, storage.Read(engine, func(view backend.View) error {
		before, err := Before(view)
		check(t, err)
		expect(t, "read without writing", rowsOf(t, before), want)
		return nil
	}))
	engine.committed = func(int) {
		if hasProgress(t, engine) {
			expect(t, "with a progress row", stored(t, engine), want)
		} else if again {
			expectRollBack(t, engine.crash(t), want, false)
		}
	}
	if rolledBack, err := RollBack(engine); err != nil || !rolledBack {
		t.Fatalf("rolled back: %t, %v", rolledBack, err)
	}
	expect(t, "after the rollback", stored(t, engine), want)
}

func TestABatchInPartsIsAtomicWhereverItCrashes(t *testing.T) {
	for seed := range uint64(10) {
		s, engine := newStore(t, seed)
		model, before := engine.crash(t), stored(t, engine)
		check(t, storage.Write(model, func(b backend.Batch) error { return fill(b, seed+100) }))

		parts := 0
		engine.committed = func(int) {
			parts++
			expect(t, "a view between parts", stored(t, s), before)
			if hasProgress(t, engine) {
				t.Fatalf("part %d leaves a state that any binary opens", parts)
			}
			expectRollBack(t, engine.crash(t), before, seed == 0)
		}
		check(t, storage.Write(s, func(b backend.Batch) error {
			check(t, fill(b, seed+100))
			engine.committed = func(int) {}
			return nil
		}))
		expect(t, "a view afterwards", stored(t, s), stored(t, model))
		expect(t, "what is durable", stored(t, engine.Crash()), stored(t, model))
		if rolledBack, err := RollBack(engine); parts < 10 || rolledBack || err != nil {
			t.Fatalf("%d parts; rolled back afterwards: %t, %v", parts, rolledBack, err)
		}
		check(t, s.Close())
	}
}

func TestPartsStaySmallWhenTheDeletedRowsAreLarge(t *testing.T) {
	s, engine := newStore(t, 0)
	for _, deleted := range []bool{false, true} {
		check(t, storage.Write(s, func(b backend.Batch) (err error) {
			for key := range byte(100) {
				err = errors.Join(err, row.Change{Table: 1, Key: []byte{key}, Value: make([]byte, testPartBytes), Deleted: deleted}.Apply(b))
			}
			return err
		}))
		engine.committed = func(memory int) {
			if memory > 3*testPartBytes {
				t.Errorf("a part took %d bytes", memory)
			}
		}
	}
}

func TestABatchThatEndsBetweenPartsIsNeverSeen(t *testing.T) {
	failure := errors.New("failure")
	for name, end := range map[string]func(*watched, backend.Batch) error{
		"discarded":         func(*watched, backend.Batch) error { return failure },
		"a part fails":      func(engine *watched, b backend.Batch) error { engine.Fail(failure); return fill(b, 2) },
		"the last one does": func(engine *watched, _ backend.Batch) error { engine.Fail(failure); return nil },
	} {
		s, engine := newStore(t, 0)
		before := stored(t, s)
		err := storage.Write(s, func(b backend.Batch) error { return errors.Join(fill(b, 1), end(engine, b)) })
		if _, next := s.Batch(); !errors.Is(err, failure) || !errors.Is(next, errUnfinished) {
			t.Fatalf("%s: got %v, and for the next batch %v", name, err, next)
		}
		expect(t, name, stored(t, s), before)
		engine.Fail(nil)
		expectRollBack(t, engine.crash(t), before, false)
		check(t, s.Close())
	}
}

// countingView counts the steps of its cursors.
type countingView struct {
	backend.View
	steps *int
}

func (v countingView) Cursor(t backend.Table, lower, upper []byte) backend.Cursor {
	return countingCursor{v.View.Cursor(t, lower, upper), v.steps}
}

type countingCursor struct {
	backend.Cursor
	steps *int
}

func (c countingCursor) Next() bool {
	*c.steps++
	return c.Cursor.Next()
}

func TestARollbackPassesEachListOnce(t *testing.T) {
	const lists = 100
	engine, steps := backendtest.New(), 0
	check(t, storage.Write(engine, func(b backend.Batch) (err error) {
		for number := range uint64(lists) {
			err = errors.Join(err, b.Put(tables.Progress, listKey(number), nil))
		}
		return err
	}))
	check(t, storage.Read(engine, func(view backend.View) error {
		_, err := Before(countingView{view, &steps})
		return err
	}))
	if steps > 2*lists {
		t.Errorf("%d lists took %d steps", lists, steps)
	}
}
