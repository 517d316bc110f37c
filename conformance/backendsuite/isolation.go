package backendsuite

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"

	. "github.com/onsi/gomega"

	"github.com/rungkv/rung/modules/core/backend"
)

var isolationSpecs = []spec{
	{"hides a batch until it commits", func(t *fixture) {
		t.open()
		m := model{}
		t.commit(m, put(1, "a", "1"))
		changes := []change{remove(1, "a"), put(2, "b", "2")}
		t.write(func(b backend.Batch) {
			t.must(apply(b, changes))
			t.holds(m)
		})
		m.apply(changes)
		t.holds(m)
	}},

	{"leaves no trace of a discarded or empty batch", func(t *fixture) {
		t.open()
		m := model{}
		t.commit(m, put(1, "a", "1"))
		t.attempt(func(b backend.Batch) bool {
			t.must(apply(b, []change{remove(1, "a"), put(1, "b", "2")}))
			return false
		})
		t.commit(m)
		t.holds(m)
		t.reopen()
		t.holds(m)
	}},

	{"syncs while a batch is open", func(t *fixture) {
		t.open()
		m := model{}
		t.commit(m, put(1, "a", "1"), put(1, "b", "1"))
		changes := []change{remove(1, "a"), put(1, "c", "2")}
		t.write(func(b backend.Batch) {
			t.must(apply(b, changes))
			t.must(t.db.Sync())
			t.holds(m)
			m.apply(changes)
			t.must(m.compare(b))
		})
		t.holds(m)
		t.reopen()
		t.holds(m)
	}},

	{"keeps a view unchanged, and the writer moving, while the data grows", func(t *fixture) {
		t.open()
		m := model{}
		t.commit(m, bulk(t.random, 1, 100, 100)...)
		t.must(t.db.Sync())
		t.commit(m, put(2, "unsynced", "1"))
		then := maps.Clone(m)
		old, _ := t.view()

		t.commit(m, remove(1, "bulk/000000"), put(2, "unsynced", "2"))
		value := randomValue(t.random, 1<<20)
		for n := range 40 {
			t.commit(m, put(1, fmt.Sprintf("bulk/%06d", n+1), value))
		}
		t.must(then.compare(old))
		t.must(t.db.Sync())
		t.must(then.compare(old))
		t.holds(m)
	}},

	{"shows concurrent readers whole batches only", func(t *fixture) {
		t.open()
		t.commit(model{}, stamps(0)...)
		shared, _ := t.view()
		stops := []func() error{t.repeat(t.db.Sync)}
		for range 3 {
			newest := 0
			stops = append(stops, t.repeat(func() error {
				return errors.Join(readStamps(t.db, &newest), stamped(0).compare(shared))
			}))
		}
		for n := 1; n <= 300; n++ {
			t.commit(model{}, stamps(n)...)
			t.holds(stamped(n))
		}
		for _, stop := range stops {
			t.must(stop())
		}
	}},

	{"hides a large batch until it commits, and leaves no trace of a discarded one", func(t *fixture) {
		t.open()
		for _, changes := range [][]change{manyStamps(1, 150_000, 10), manyStamps(1, 80, 1<<20)} {
			t.attempt(func(b backend.Batch) bool {
				t.must(apply(b, changes))
				t.must(t.db.Sync())
				t.holds(model{})
				return false
			})
		}
		t.holds(model{})
		t.reopen()
		t.holds(model{})
	}},

	{"shows concurrent readers a large batch whole or not at all", func(t *fixture) {
		t.open()
		t.commit(model{}, stamps(0)...)
		newest := 0
		stop := t.repeat(func() error { return readStamps(t.db, &newest) })
		for n := 1; n <= 3; n++ {
			t.must(commit(t.db, slices.Concat(stamps(n)[:2], manyStamps(n, 30_000, 300), stamps(n)[2:])))
		}
		t.must(stop())
	}},

	{"keeps a cursor's rows and bytes through later commits", func(t *fixture) {
		t.open()
		m := model{}
		t.commit(m, bulk(t.random, 1, 300, 100)...)
		old, _ := t.view()
		w := walk{model: maps.Clone(m), table: 1, keys: m.keys(1, nil, nil), cursor: old.Cursor(1, nil, nil), at: -1}
		t.closeOnce(w.cursor.Close)
		for round := range 10 {
			t.must(w.next())
			key, value := w.cursor.Key(), w.cursor.Value()
			t.commit(m, append(bulk(t.random, 1, 300, 100), remove(1, w.keys[w.at+1]), put(1, w.keys[w.at]+"+", "new"))...)
			if t.must(t.db.Sync()); round%3 == 2 {
				t.must(t.db.Defragment(t.ctx))
			}
			t.holds(m)
			t.Expect(string(key)).To(Equal(w.keys[w.at]))
			t.Expect(string(value)).To(Equal(w.model[place{1, w.keys[w.at]}]), "the value of %q, which the cursor still holds", key)
		}
	}},

	{"agrees with a model through random operations", func(t *fixture) {
		t.open()
		r := randomRun{fixture: t, model: model{}}
		for range 1500 {
			r.step()
		}
		t.holds(r.model)
	}},
}

// manyStamps writes n to many rows of one table, in values of a size.
func manyStamps(n, rows, size int) []change {
	changes, value := make([]change, rows), fmt.Sprintf("%-*d", min(size, 100), n)
	value += randomValue(rand.New(rand.NewPCG(uint64(n), 0)), size-len(value))
	for i := range changes {
		changes[i] = put(2, fmt.Sprintf("stamp/%06d", i), value)
	}
	return changes
}

// stamps writes n to a row of every table.
func stamps(n int) []change {
	var changes []change
	for _, table := range tables {
		changes = append(changes, put(table, "stamp", strconv.Itoa(n)))
	}
	return changes
}

func stamped(n int) model {
	m := model{}
	m.apply(stamps(n))
	return m
}

// stampOf returns the stamp in the first table, or zero.
func stampOf(r backend.Reader) (int, error) {
	value, found, err := r.Get(tables[0], []byte("stamp"))
	if err != nil || !found {
		return 0, err
	}
	return strconv.Atoi(string(value))
}

// readStamps checks that a new view has one stamp, no older than the newest seen.
func readStamps(db backend.Backend, newest *int) error {
	v, err := db.View()
	if err != nil {
		return err
	}
	n, err := stampOf(v)
	if err == nil && n < *newest {
		err = fmt.Errorf("a view went back from batch %d to batch %d", *newest, n)
	}
	*newest = n
	for _, c := range stamps(n) {
		err = errors.Join(err, stamped(n).compareKey(v, c.place))
	}
	return errors.Join(err, v.Close())
}
