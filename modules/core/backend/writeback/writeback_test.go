package writeback

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/rungkv/rung/modules/core/backend"
)

// The engines' use of the layer is checked in conformance/backendsuite.

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, s *fakeStore, limit int) backend.Backend {
	t.Helper()
	db, err := New(s, limit)
	must(t, err)
	return db
}

func commit(db backend.Backend, load ...backend.Row) error {
	b, err := db.Batch()
	if err != nil {
		return err
	}
	for _, row := range load {
		err = errors.Join(err, write(b, row))
	}
	return errors.Join(err, b.Commit())
}

func sized(key string, size int) backend.Row {
	return backend.Row{Key: []byte(key), Value: make([]byte, size)}
}

// chooser draws the keys of two tables: one in which most ascend, and one with few keys.
type chooser struct {
	*rand.Rand
	last int
}

func (c *chooser) key() (backend.Table, []byte) {
	if c.IntN(2) == 0 {
		return 3, fmt.Appendf(nil, "%02d", c.IntN(60))
	}
	return 1, fmt.Appendf(nil, "%04d", c.last-c.IntN(2)*c.IntN(c.last+1))
}

// compare makes the same few reads of both.
func (c *chooser) compare(got backend.Reader, want rows) error {
	table, key := c.key()
	value, found, err := got.Get(table, key)
	if wanted, exists, _ := want.Get(table, key); err != nil || found != exists || !bytes.Equal(value, wanted) {
		return errors.Join(err, fmt.Errorf("row %d/%s is %.20q, %t; want %.20q", table, key, value, found, wanted))
	}
	var bounds [2][]byte
	for i := range bounds {
		if c.IntN(2) == 0 {
			_, bounds[i] = c.key()
		}
	}
	cursor, model := got.Cursor(table, bounds[0], bounds[1]), want.Cursor(table, bounds[0], bounds[1])
	for step := 0; step < 30 && err == nil; step++ {
		move := backend.Cursor.Next
		if _, key := c.key(); c.IntN(6) == 0 {
			move = func(c backend.Cursor) bool { return c.Seek(key) }
		}
		if found := move(cursor); found != move(model) || found && (!bytes.Equal(cursor.Key(), model.Key()) || !bytes.Equal(cursor.Value(), model.Value())) {
			err = fmt.Errorf("a cursor of table %d within %q is wrong at step %d", table, bounds, step)
		}
	}
	return errors.Join(err, cursor.Close())
}

// Batches are committed, discarded and overtaken by a Sync, while old views are read.
func TestEveryReaderSeesItsOwnState(t *testing.T) {
	type heldView struct {
		backend.View
		want rows
	}
	for seed := range uint64(12) {
		s, random := new(fakeStore), &chooser{Rand: rand.New(rand.NewPCG(seed, 0))}
		s.loading = func(load []backend.Row) error {
			for i := 1; i < len(load); i++ {
				if nameOf(load[i-1].Table, load[i-1].Key) >= nameOf(load[i].Table, load[i].Key) {
					return errors.New("a load is out of order")
				}
			}
			return nil
		}
		db, committed := open(t, s, []int{2 << 10, 30 << 10, 8 << 20}[seed%3]), rows{}
		var views []heldView
		for range 120 {
			b, err := db.Batch()
			must(t, err)
			want := maps.Clone(committed)
			for range random.IntN(12) {
				random.last += random.IntN(2)
				row := backend.Row{Value: strconv.AppendUint(nil, random.Uint64(), 10), Deleted: random.IntN(4) == 0}
				if row.Table, row.Key = random.key(); random.IntN(150) == 0 {
					row.Value = bytes.Repeat(row.Value, random.IntN(chunkSize/10))
				}
				must(t, write(b, row))
				want.write(row)
				switch random.IntN(50) {
				case 0:
					must(t, db.Sync())
					if !maps.Equal(s.rows, committed) {
						t.Fatalf("seed %d: a Sync has not stored just the committed rows", seed)
					}
				case 1, 2, 3, 4:
					must(t, random.compare(b, want))
				}
			}
			if random.IntN(8) == 0 {
				b.Discard()
			} else {
				must(t, b.Commit())
				committed = want
			}
			v, err := db.View()
			must(t, err)
			views = append(views, heldView{v, committed})
			i := random.IntN(len(views))
			must(t, errors.Join(random.compare(v, committed), random.compare(views[i], views[i].want)))
			if len(views) > 5 {
				must(t, views[i].Close())
				views[i], views = views[len(views)-1], views[:len(views)-1]
			}
		}
		for _, v := range views {
			must(t, v.Close())
		}
		if must(t, db.Close()); !maps.Equal(s.rows, committed) || s.openViews.Load() != 0 {
			t.Fatalf("seed %d: the store has other rows, or %d open views", seed, s.openViews.Load())
		}
	}
}

func TestReadersBesideAWriterSeeWholeBatches(t *testing.T) {
	const batches = 2000
	db := open(t, new(fakeStore), 64<<10)
	var readers sync.WaitGroup
	for range 3 {
		readers.Go(func() {
			for last := ""; last != strconv.Itoa(batches) && !t.Failed(); {
				v, _ := db.View()
				value, _, _ := v.Get(0, []byte("a"))
				c := v.Cursor(0, nil, []byte("c"))
				for last = string(value); c.Next(); {
					if string(c.Value()) != last {
						t.Errorf("one view has %q and %q", last, c.Value())
					}
				}
				if err := errors.Join(c.Close(), v.Close()); err != nil {
					t.Error(err)
				}
			}
		})
	}
	for n := 1; n <= batches; n++ {
		value := []byte(strconv.Itoa(n))
		must(t, commit(db, backend.Row{Key: []byte("b"), Value: value}, sized("d"+string(value), 1), backend.Row{Key: []byte("a"), Value: value}))
	}
	readers.Wait()
	must(t, db.Close())
}

func TestACommitWaitsWhileBothGenerationsAreFull(t *testing.T) {
	errFull := errors.New("the disk is full")
	for _, outcome := range []error{nil, errFull} {
		synctest.Test(t, func(t *testing.T) {
			loaded := make(chan struct{})
			db := open(t, &fakeStore{loading: func([]backend.Row) error { <-loaded; return outcome }}, 1000)
			must(t, errors.Join(commit(db, sized("a", 1000)), commit(db, sized("b", 1000))))
			third := make(chan error, 1)
			go func() { third <- commit(db, sized("c", 1)) }()
			if synctest.Wait(); len(third) > 0 {
				t.Error("the commit did not wait")
			}
			close(loaded)
			for _, err := range []error{<-third, db.Sync(), commit(db, sized("d", 1))} {
				if !errors.Is(err, outcome) {
					t.Errorf("after a load that gave %v: %v", outcome, err)
				}
			}
			v, _ := db.View()
			if _, found, err := v.Get(0, []byte("a")); !found || err != nil {
				t.Errorf("a committed row gave %t, %v", found, err)
			}
			if err := errors.Join(v.Close(), db.Close()); !errors.Is(err, outcome) {
				t.Errorf("Close gave %v", err)
			}
		})
	}
}

func TestTheLatestViewLetsGoOfWhatIsLoaded(t *testing.T) {
	s := new(fakeStore)
	db := open(t, s, 1<<20)
	must(t, commit(db, sized("a", 1)))
	v, _ := db.View()
	held := v.(*view).layers.active.arena
	if must(t, errors.Join(db.Sync(), db.Defragment(t.Context()))); held.users.Load() != 0 || s.openViews.Load() != 1 {
		t.Errorf("the rows have %d users, and the store %d views", held.users.Load(), s.openViews.Load())
	}
	must(t, errors.Join(v.Close(), db.Close()))
}

func TestDeletionsThatCursorsKeepPassingAreLoadedUnasked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const deletions = 1000
		loads := 0
		db := open(t, &fakeStore{loading: func([]backend.Row) error { loads++; return nil }}, 1<<20)
		for n := range deletions {
			must(t, commit(db, backend.Row{Key: []byte(strconv.Itoa(n)), Deleted: true}))
		}
		v, _ := db.View()
		for range skipsPerLoad / deletions {
			if synctest.Wait(); loads > 0 {
				t.Fatal("the load came early")
			}
			c := v.Cursor(0, nil, nil)
			c.Next()
			must(t, c.Close())
		}
		if synctest.Wait(); loads != 1 {
			t.Errorf("there were %d loads", loads)
		}
		must(t, errors.Join(v.Close(), db.Close()))
	})
}

func TestACursorShowsNoRowPastAFailureOfTheEngine(t *testing.T) {
	s := &fakeStore{unreadable: errors.New("damaged")}
	db := open(t, s, 1<<20)
	must(t, commit(db, sized("b", 1)))
	v, _ := db.View()
	c := v.Cursor(0, nil, nil)
	if c.Next() || c.Seek([]byte("b")) || !errors.Is(c.Close(), s.unreadable) {
		t.Error("the cursor has passed over the engine's rows")
	}
	must(t, errors.Join(v.Close(), db.Close()))
}
