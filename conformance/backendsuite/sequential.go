package backendsuite

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/rungkv/rung/conformance/internal/draw"
	"github.com/rungkv/rung/modules/core/backend"
)

var sequentialSpecs = append(forEachShape("keeps every rule with ", func(t *fixture, s shape) {
	r := &run{fixture: t, rows: s.rows(t.random)}
	r.tour()
	r.holdMany(s.views)
	for range s.steps {
		r.step()
	}
	r.reopen()
}), spec{"hides a very large batch until it commits, and leaves no trace of a discarded one", func(t *fixture) {
	t.open()
	for _, changes := range [][]change{bulk(t.random, 1, 150_000, 10), bulk(t.random, 1, 80, 1<<20)} {
		t.attempt(func(b backend.Batch) bool {
			t.must(errors.Join(apply(b, changes), t.db.Sync()))
			t.holds(atomicity, nil)
			return false
		})
	}
	t.must(t.close())
	t.inspect(func() { t.holds(atomicity, nil) })
}})

func forEachShape(prefix string, check func(*fixture, shape)) (specs []spec) {
	for _, s := range shapes {
		specs = append(specs, spec{prefix + s.name, func(t *fixture) { check(t, s) }})
	}
	return specs
}

// run takes a backend and a model through the same operations. Each operation checks
// the rules that apply to it.
type run struct {
	*fixture
	rows  []change // the shape
	model model
	held  []*heldView
}

// heldView is an old view, with a cursor that rests on one of its rows.
type heldView struct {
	backend.Reader
	model      model
	resting    *walk
	key, value []byte
	close      func() error
}

// tour takes every row of the shape through each place in which an engine may keep it,
// so that no seed can spare a rule or a size.
func (r *run) tour() {
	r.dir = filepath.Join(r.dir, "store")
	r.must(os.Mkdir(r.dir, 0o700))
	r.inspect(func() { r.holds(readOnly, nil) })
	r.open()
	r.batch(false, r.rows)
	r.batch(true)
	r.batch(true, r.rows)
	r.read(r.examine)
	r.hold()
	r.sync()
	r.reopen()
	r.read(r.examine)
	r.defragment()
	r.reopen()

	// Old rows are deleted, or take the size of a neighbour, above the synced ones.
	var removals, mixed, emptied []change
	for i, row := range r.rows {
		removals = append(removals, remove(row.table, row.key))
		emptied = append(emptied, put(row.table, row.key, ""))
		resized := put(row.table, row.key, r.rows[(i+1)%len(r.rows)].value)
		mixed = append(mixed, [][]change{{removals[i], resized}, {emptied[i], removals[i]}, {resized}, {}}[i%4]...)
	}
	r.hold()
	r.batch(false, removals)
	r.batch(true, mixed[:len(mixed)/2], mixed[len(mixed)/2:])
	r.hold()
	r.defragment()
	r.batch(true, emptied)
	r.reopen()
	r.read(func(v backend.Reader) { r.compareBounds(v, r.model) })
	r.defragment()
	r.hold()
	r.batch(true, removals)
	r.defragment()
	r.reopen()

	// Each row is written once, so a later batch cannot hide the loss of an earlier one.
	rest := r.rows
	for _, size := range append(draw.Sizes(r.random, len(rest), 0), len(rest)) {
		size = min(size, len(rest))
		r.must(commit(r.db, rest[:size]))
		rest = rest[size:]
	}
	r.model = r.model.with(r.rows)
	r.holds(visibility, r.model)
	r.reopen()
}

// holdMany opens views of different states, and as many cursors on one of them.
func (r *run) holdMany(views int) {
	first, closeFirst := r.view()
	then := r.model
	var walks []*walk
	closeWalks := r.closeOnce(func() (err error) {
		for _, w := range walks {
			err = cmp.Or(err, w.next().close())
		}
		return isolation.blame(err)
	})
	for n := range views {
		row := pick(r.random, r.rows)
		walks = append(walks, then.walk(first, row.table, nil, nil).seek(row.key))
		r.commit(&r.model, put(row.table, row.key, fmt.Sprint("view ", n)))
		if r.hold(); n&(n+1) == 0 {
			r.must(r.db.Sync())
		}
	}
	if views > 0 {
		r.defragment()
	}
	r.must(errors.Join(closeWalks(), closeFirst()))
	r.releaseAll()
}

func (r *run) step() {
	switch roll := r.random.IntN(100); {
	case roll < 65:
		size := draw.Size(r.random, len(r.rows)/2)
		r.batch(roll >= 10, randomChanges(r.random, r.rows, size), randomChanges(r.random, r.rows, r.random.IntN(5)))
	case roll < 80:
		r.hold()
	case roll < 90 && len(r.held) > 0:
		r.release(r.random.IntN(len(r.held)))
	case roll < 97:
		r.sync()
	case roll < 99:
		r.defragment()
	default:
		r.reopen()
	}
}

// batch writes the parts in one batch, which it reads after each.
func (r *run) batch(commits bool, parts ...[]change) {
	next := r.model
	r.attempt(func(b backend.Batch) bool {
		r.must(keySize.blame(refusesBadKeys(b, pick(r.random, r.rows).table)))
		for _, changes := range parts {
			given, err := applyKeeping(b, changes)
			r.must(err)
			next = next.with(changes)
			r.must(ownWrites.blame(next.compareKeys(b, sample(changes, 1000))))
			for _, buffer := range given {
				spoil(buffer)
			}
			r.must(putCopies.blame(next.compareKeys(b, sample(changes, 1000))))
			r.must(ownWrites.blame(next.compare(b)))
			r.must(order.blame(next.probe(b, r.random, r.rows)))
		}
		// Only the tour has batches of this size.
		if len(slices.Concat(parts...)) >= len(r.rows) {
			r.compareBounds(b, next)
			r.must(r.db.Sync())
		}
		r.holds(atomicity, r.model)
		return commits
	})
	if !commits {
		r.holds(atomicity, r.model)
		return
	}
	r.model = next
	r.read(func(v backend.Reader) {
		r.must(visibility.blame(next.compareKeys(v, sample(slices.Concat(parts...), 1000))))
		r.must(visibility.blame(next.compare(v)))
		r.must(order.blame(next.probe(v, r.random, r.rows)))
	})
}

func refusesBadKeys(b backend.Batch, t backend.Table) error {
	for _, key := range [][]byte{nil, {}, make([]byte, backend.MaxKeySize+1), make([]byte, 1<<16+1)} {
		if err := b.Put(t, key, []byte("refused")); !errors.Is(err, backend.ErrKeySize) {
			return errors.Join(fmt.Errorf("a key of %d bytes was not refused as such", len(key)), err)
		}
		if _, err := model(nil).get(b, place{t, string(key)}); err != nil {
			return err
		}
		if err := b.Delete(t, key); err != nil {
			return err
		}
	}
	return nil
}

// examine reads each row of the shape by its key, and seeks into the gap after it.
func (r *run) examine(v backend.Reader) {
	r.must(visibility.blame(r.model.compareKeys(v, r.rows)))
	for rest := r.model; len(rest) > 0; {
		w := r.model.walk(v, rest[0].table, nil, nil)
		for _, row := range w.rows {
			w.seek(row.key + "\x00\x01")
		}
		r.must(order.blame(w.close()))
		rest = rest[len(w.rows):]
	}
	r.compareBounds(v, r.model)
}

func (r *run) compareBounds(v backend.Reader, m model) {
	// Each move reads a value, so a large one would cost far more than it shows.
	for _, row := range sample(r.rows, 4) {
		if len(row.value) < 1<<16 {
			r.must(order.blame(m.compareBounds(v, row.place)))
		}
	}
}

func (r *run) hold() {
	v, closeView := r.view()
	row := pick(r.random, r.rows)
	h := &heldView{Reader: v, model: r.model, resting: r.model.walk(v, row.table, nil, nil).seek(row.key)}
	h.close = r.closeOnce(func() error { return errors.Join(isolation.blame(h.resting.close()), closeView()) })
	if h.resting.err == nil && h.resting.at < len(h.resting.rows) {
		h.key, h.value = h.resting.cursor.Key(), h.resting.cursor.Value()
	}
	r.held = append(r.held, h)
}

func (r *run) release(i int) {
	h := r.held[i]
	r.held = slices.Delete(r.held, i, i+1)
	r.must(isolation.blame(h.model.compare(h)))
	r.must(isolation.blame(h.model.probe(h, r.random, r.rows)))
	if h.key != nil {
		if want := h.resting.rows[h.resting.at]; string(h.key) != want.key || string(h.value) != want.value {
			r.must(cursorBytes.blame(fmt.Errorf("the bytes of %v have changed under a cursor that rests on it", want.place)))
		}
	}
	h.resting.next().next().seek("")
	r.must(h.close())
}

func (r *run) sync() {
	r.must(r.db.Sync())
	r.holds(syncKeeps, r.model)
}

func (r *run) defragment() {
	r.must(r.db.Defragment(r.ctx))
	r.holds(rewriteKeeps, r.model)
}

func (r *run) releaseAll() {
	for len(r.held) > 0 {
		r.release(r.random.IntN(len(r.held)))
	}
}

func (r *run) reopen() {
	r.releaseAll()
	r.must(r.close())
	renamed := filepath.Join(filepath.Dir(r.dir), fmt.Sprint("store-", r.random.Uint32()))
	r.must(os.Rename(r.dir, renamed))
	r.dir = renamed
	r.inspect(func() { r.holds(closeKeeps, r.model) })
	r.open()
	r.holds(closeKeeps, r.model)
}
