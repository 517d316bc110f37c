package backendsuite

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rungkv/rung/conformance/internal/draw"
	"github.com/rungkv/rung/modules/core/backend"
)

// readers is how many goroutines share a view.
const readers = 4

var concurrentSpecs = append(forEachShape("serves every method at once with ", func(t *fixture, s shape) {
	// With more threads than cores, the kernel too interrupts a call in the middle.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(max(2*readers, runtime.GOMAXPROCS(0))))
	rows := s.rows(t.random)
	var m model
	t.open()
	t.commit(&m, rows...)
	t.holdsAlone(visibility, m, rows)
	t.shareView(m, rows)
	t.reopen()
	t.holdsAlone(closeKeeps, m, rows)
	t.shareView(m, rows)
	m = t.commitBesideEverything(m, rows, 3+s.steps/6)
	t.reopen()
	t.holds(closeKeeps, m)
}),
	// Engines often keep large values apart, and collect them by other rules.
	spec{"does not bring back large values that are deleted beside a defragmentation", func(t *fixture) {
		t.open()
		large := draw.Noise(t.random, 2<<20)
		for n := range 30 {
			t.must(errors.Join(commit(t.db, []change{put(1, "large", large)}), t.db.Sync()))
			var defragmented func() error
			t.write(func(b backend.Batch) {
				t.must(b.Delete(1, []byte("large")))
				defragmented = t.repeat(func(*rand.Rand) error { return t.db.Defragment(t.ctx) })
				time.Sleep(time.Duration(n*n) * 5 * time.Microsecond) // so the commit meets each stage
			})
			t.must(defragmented())
			t.holds(rewriteKeeps, nil)
		}
		t.reopen()
		t.holds(closeKeeps, nil)
	}},
)

// holdsAlone reads from one goroutine, so that its faults are not laid to concurrency.
func (t *fixture) holdsAlone(needs rule, m model, changes []change) {
	t.read(func(r backend.Reader) { t.must(needs.blame(m.compareKeys(r, sample(changes, 1000)))) })
}

// shareView has goroutines read one view by key, and then by cursor. Each goes on until
// their reads have overlapped often, so a busy machine makes the check longer and no weaker.
func (t *fixture) shareView(m model, rows []change) {
	v, closeView := t.view()
	for _, read := range []func(*rand.Rand) error{
		func(random *rand.Rand) error {
			_, err := m.get(v, pick(random, rows).place)
			return err
		},
		func(random *rand.Rand) error {
			row := pick(random, rows)
			return m.walk(v, row.table, []byte(row.key), nil).next().next().seek(pick(random, rows).key).close()
		},
	} {
		// A larger value takes longer to read, and so makes a wider target.
		var size int
		for _, row := range rows {
			size += len(row.value)
		}
		overlaps := int64(2 + 500/(1+size/len(rows)/2000))
		t.must(sharedViews.blame(t.overlap(overlaps, read)))
	}
	t.must(closeView())
}

// overlap calls step from several goroutines, until often enough one call has begun during another.
func (t *fixture) overlap(times int64, step func(*rand.Rand) error) error {
	var begun, overlaps atomic.Int64
	done := make(chan struct{})
	finish := sync.OnceFunc(func() { close(done) })
	var stops []func() error
	for range readers {
		stops = append(stops, t.repeat(func(random *rand.Rand) (err error) {
			returned := false
			defer func() {
				if err != nil || !returned || overlaps.Load() >= times {
					finish()
				}
			}()
			for n := 0; n < 100 && err == nil && overlaps.Load() < times; n++ {
				call := begun.Add(1)
				if err = step(random); begun.Load() != call {
					overlaps.Add(1)
				}
			}
			returned = true
			return err
		}))
	}
	for {
		select {
		case <-done:
			return stopAll(stops)
		case <-time.After(time.Millisecond):
			// This stops every goroutine where it is, so they take turns even on one core.
			runtime.ReadMemStats(new(runtime.MemStats))
		}
	}
}

// commitBesideEverything commits numbered batches while each other method is called from
// two goroutines or more. It returns the last state.
func (t *fixture) commitBesideEverything(first model, rows []change, count int) model {
	t.commit(&first, stamp(0)...)
	t.must(t.db.Sync())
	batches, states := [][]change{nil}, []model{first}
	for n := 1; n <= count; n++ {
		size := draw.Size(t.random, len(rows)/10)
		if n == 2 {
			size = len(rows)
		}
		batches = append(batches, stamped(n, randomChanges(t.random, rows, size)))
		states = append(states, states[n-1].with(batches[n]))
	}
	old, closeOld := t.view()
	var committed atomic.Int64
	readNewest := func(random *rand.Rand) error {
		floor := int(committed.Load())
		v, err := t.db.Backend.View()
		if err != nil {
			return err
		}
		n, err := stampOf(v)
		switch {
		case err != nil:
		case n < floor || n > count:
			err = visibility.blame(fmt.Errorf("a view has batch %d, though batch %d was committed before it", n, floor))
		default:
			err = atomicity.blame(errors.Join(states[n].compareKeys(v, sample(batches[n], 4)), states[n].probe(v, random, rows)))
		}
		return errors.Join(err, v.Close())
	}
	steps := []func(*rand.Rand) error{
		readNewest,
		func(random *rand.Rand) error { return isolation.blame(first.probe(old, random, rows)) },
		func(*rand.Rand) error { return t.db.Sync() },
		func(*rand.Rand) error { return t.db.Defragment(t.ctx) },
		func(*rand.Rand) error {
			if size := t.db.Size(); size.Allocated <= 0 || size.InUse < 0 {
				return fmt.Errorf("a backend with synced rows gave its size as %+v", size)
			}
			return nil
		},
	}
	var stops []func() error
	for _, step := range slices.Repeat(steps, 2) {
		stops = append(stops, t.repeat(step))
	}
	// The load is finite, since an engine may put writes first.
	for n := 1; n <= count; n++ {
		t.must(concurrency.blame(commit(t.db, batches[n])))
		committed.Store(int64(n))
		if t.holdsAlone(visibility, states[n], batches[n]); n%3 == 0 {
			t.must(concurrency.blame(t.db.Sync()))
		}
	}
	t.must(concurrency.blame(stopAll(stops)))
	t.must(isolation.blame(first.compare(old)))
	t.must(closeOld())
	t.holds(concurrency, states[count])
	return states[count]
}

// repeat runs step over and over beside the spec, and at least once. Stopping waits for
// it and returns its error or its panic, once.
func (t *fixture) repeat(step func(*rand.Rand) error) (stop func() error) {
	var quit atomic.Bool
	random, result := t.newRandom(), make(chan error, 1)
	go func() {
		defer close(result)
		defer func() {
			if cause := recover(); cause != nil {
				result <- fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
			}
		}()
		err := step(random)
		for ; err == nil && !quit.Load(); err = step(random) {
			time.Sleep(50 * time.Microsecond) // a step with nothing to do must not starve the others
		}
		result <- err
	}()
	return t.closeOnce(func() error {
		quit.Store(true)
		return <-result
	})
}

// stopAll stops them together, and returns the first error.
func stopAll(stops []func() error) error {
	errs := make([]error, len(stops))
	var stopping sync.WaitGroup
	for i, stop := range stops {
		stopping.Go(func() { errs[i] = stop() })
	}
	stopping.Wait()
	return cmp.Or(errs...)
}
