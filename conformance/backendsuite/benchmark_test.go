package backendsuite_test

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"runtime"
	"syscall"
	"testing"
	"time"

	bbolt "github.com/rungkv/rung/modules/backend-bbolt"
	pebble "github.com/rungkv/rung/modules/backend-pebble"
	"github.com/rungkv/rung/modules/core/backend"
)

// The benchmarks use tables as the server does.
const (
	progress backend.Table = 0 // one row, rewritten in every batch
	index    backend.Table = 6 // small rows in random order
	history  backend.Table = 7 // values in the order of their revisions
)

// workload is a store of numbered keys.
type workload struct {
	b        *testing.B
	db       backend.Backend
	view     backend.View // the latest, as the server always holds one
	keys     int
	revision uint64
	source   *rand.ChaCha8
	random   *rand.Rand
}

func must(b *testing.B, err error) {
	if err != nil {
		b.Helper()
		b.Fatal(err)
	}
}

func (w *workload) open(driver backend.Driver, dir string) {
	var err error
	w.db, err = driver.Open(dir, backend.Options{})
	must(w.b, err)
	w.view, err = w.db.View()
	must(w.b, err)
}

func (w *workload) close() {
	must(w.b, w.view.Close())
	must(w.b, w.db.Close())
}

// key scatters consecutive numbers.
func (w *workload) key(n uint64) []byte {
	return fmt.Appendf(nil, "/registry/pods/%016x", n%uint64(w.keys)*0x9e3779b97f4a7c15)
}

// put commits a batch of n puts of 256 bytes, each of which reads its key first.
func (w *workload) put(n int) {
	batch, err := w.db.Batch()
	must(w.b, err)
	var value [256]byte
	var revision [16]byte
	for range n {
		w.revision++
		binary.BigEndian.PutUint64(revision[:], w.revision)
		_, _ = w.source.Read(value[:])
		key := w.key(w.revision)
		_, _, err := batch.Get(index, key)
		must(w.b, err)
		must(w.b, batch.Put(index, key, revision[:]))
		must(w.b, batch.Put(history, revision[:], value[:]))
	}
	must(w.b, batch.Put(progress, []byte("progress"), revision[:]))
	must(w.b, batch.Commit())
	must(w.b, w.view.Close())
	w.view, err = w.db.View()
	must(w.b, err)
}

func processTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	must(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// measure adds the processor time of the whole process, background work included,
// for each of the rows that op handles.
func (w *workload) measure(name string, rows int, op func()) {
	parent := w.b
	parent.Run(name, func(b *testing.B) {
		w.b = b
		defer func() { w.b = parent }()
		must(b, w.db.Sync())
		began := processTime(b)
		for b.Loop() {
			op()
		}
		must(b, w.db.Sync())
		b.ReportMetric(float64(processTime(b)-began)/float64(b.N*rows), "cpu-ns/row")
	})
}

// page reads 500 consecutive keys and their scattered values.
func (w *workload) page() {
	keys, values := w.view.Cursor(index, w.key(w.random.Uint64()), nil), w.view.Cursor(history, nil, nil)
	for n := 0; n < 500 && keys.Next(); n++ {
		if !values.Seek(keys.Value()) {
			w.b.Fatal("a value is missing")
		}
	}
	must(w.b, keys.Close())
	must(w.b, values.Close())
}

func (w *workload) load() {
	began := processTime(w.b)
	for range w.keys / 100 {
		w.put(100)
	}
	must(w.b, w.db.Sync())
	took := processTime(w.b) - began
	var memory runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&memory)
	w.b.Logf("loaded with %v of processor time, into %d MiB of files and %d MiB of heap",
		took.Round(time.Millisecond), w.db.Size().Allocated>>20, memory.HeapAlloc>>20)
}

func BenchmarkEngines(b *testing.B) {
	for _, driver := range []backend.Driver{bbolt.Driver{}, pebble.Driver{}} {
		for _, keys := range []int{20_000, 1_000_000} {
			b.Run(fmt.Sprintf("%s/%d", driver.Name(), keys), func(b *testing.B) {
				dir, source := b.TempDir(), rand.NewChaCha8([32]byte{})
				w := &workload{b: b, keys: keys, source: source, random: rand.New(source)}
				w.open(driver, dir)
				defer w.close()
				w.load()
				w.measure("get", 1, func() {
					_, _, err := w.view.Get(index, w.key(w.random.Uint64()))
					must(w.b, err)
				})
				w.measure("page", 500, w.page)
				w.measure("scan", keys, func() {
					c := w.view.Cursor(index, nil, nil)
					for c.Next() {
						_ = c.Value()
					}
					must(w.b, c.Close())
				})
				w.measure("put-1", 1, func() { w.put(1) })
				w.measure("put-100", 100, func() { w.put(100) })
				w.measure("reopen", 1, func() {
					w.close()
					w.open(driver, dir)
				})
			})
		}
	}
}
