package backendsuite

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/rungkv/rung/modules/core/backend"
)

var isolationSpecs = []spec{
	{"hides a batch until it commits", func(t *trial) {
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

	{"leaves no trace of a discarded or empty batch", func(t *trial) {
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

	{"syncs while a batch is open", func(t *trial) {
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

	{"keeps a view unchanged, and the writer moving, while the data grows", func(t *trial) {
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

	{"shows concurrent readers whole batches only", func(t *trial) {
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

	{"agrees with a model through random operations", func(t *trial) {
		t.open()
		r := randomRun{trial: t, model: model{}}
		for range 600 {
			r.step()
		}
		t.holds(r.model)
	}},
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
	return errors.Join(err, stamped(n).compare(v), v.Close())
}

// randomRun mixes every operation, and keeps some old views to check again.
type randomRun struct {
	*trial
	model model
	held  []heldView
}

type heldView struct {
	backend.Reader
	close func() error
	model model
}

func (r *randomRun) step() {
	switch roll := r.random.IntN(100); {
	case roll < 55:
		r.batch()
	case roll < 75:
		r.read(func(v backend.Reader) { r.must(r.model.probe(v, r.random)) })
	case roll < 85:
		v, closeView := r.view()
		r.held = append(r.held, heldView{v, closeView, maps.Clone(r.model)})
	case roll < 93 && len(r.held) > 0:
		r.release(r.random.IntN(len(r.held)))
	case roll < 98:
		r.must(r.db.Sync())
	case roll < 99:
		r.must(r.db.Defragment(r.ctx))
	default:
		for len(r.held) > 0 {
			r.release(0)
		}
		r.reopen()
	}
}

func (r *randomRun) batch() {
	r.attempt(func(b backend.Batch) bool {
		next := maps.Clone(r.model)
		for range 2 {
			changes := randomChanges(r.random, r.random.IntN(15))
			r.must(apply(b, changes))
			next.apply(changes)
			r.must(next.probe(b, r.random))
		}
		if r.random.IntN(8) == 0 {
			return false
		}
		r.model = next
		return true
	})
}

func (r *randomRun) release(i int) {
	v := r.held[i]
	r.must(v.model.compare(v))
	r.must(v.close())
	r.held = slices.Delete(r.held, i, i+1)
}
