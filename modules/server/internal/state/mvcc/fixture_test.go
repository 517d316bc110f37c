package mvcc

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/disk/backendtest"
	"github.com/rungkv/rung/modules/server/internal/format/tables"
	"github.com/rungkv/rung/modules/server/internal/state/published"
)

// fixture is a store on a backend that counts the rows read from it.
type fixture struct {
	*Store
	t       *testing.T
	backend *countingBackend
	// recentChanges is given to each Writer.
	recentChanges bool
}

func newFixture(t *testing.T) *fixture { return openFixture(t, backendtest.New()) }

func openFixture(t *testing.T, b backend.Backend) *fixture {
	f := &fixture{Store: New(published.New()), t: t, backend: &countingBackend{Backend: b}}
	check(t, f.Load(f.backend))
	t.Cleanup(f.Close)
	return f
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// update is the store's UpdateFunc.
func (f *fixture) update(write func(*Writer) error) error {
	b, err := f.backend.Batch()
	if err != nil {
		return err
	}
	w := f.Writer(b)
	w.RecentChanges = f.recentChanges
	if err = write(w); err == nil {
		err = w.Flush()
	}
	if err != nil {
		b.Discard()
		return err
	}
	if err := b.Commit(); err != nil {
		return err
	}
	return w.Publish()
}

func (f *fixture) write(write func(*Writer)) {
	f.t.Helper()
	check(f.t, f.update(func(w *Writer) error { write(w); return nil }))
}

func (f *fixture) put(w *Writer, key, value string) {
	f.t.Helper()
	_, err := w.Put(&pb.PutRequest{Key: []byte(key), Value: []byte(value)}, Options{Compress: true})
	check(f.t, err)
}

func (f *fixture) delete(w *Writer, key, end string) {
	f.t.Helper()
	_, err := w.DeleteRange(&pb.DeleteRangeRequest{Key: []byte(key), RangeEnd: []byte(end)}, Options{})
	check(f.t, err)
}

func (f *fixture) compact(revision int64) {
	f.t.Helper()
	f.write(func(w *Writer) {
		_, err := w.Compact(&pb.CompactionRequest{Revision: revision})
		check(f.t, err)
	})
}

// runCompaction runs physical compaction until it is complete, or for some batches.
func (f *fixture) runCompaction(batches int) {
	f.t.Helper()
	ctx, stop := context.WithCancel(f.t.Context())
	defer stop()
	done := func() bool { v := f.current.Get(); return v.completed == v.CompactRevision }
	if done() {
		return
	}
	check(f.t, f.RunCompaction(ctx, func(write func(*Writer) error) error {
		err := f.update(write)
		if batches--; batches == 0 || done() {
			stop()
		}
		return err
	}, func() bool { return true }))
}

const toTheEnd = -1

func (f *fixture) hash(revision int64) uint32 {
	f.t.Helper()
	resp, err := f.HashRetained(f.t.Context(), revision)
	check(f.t, err)
	return resp.Sum
}

type rawRow struct{ key, value []byte }

func (f *fixture) rows(table backend.Table) (rows []rawRow) {
	c := f.current.Get().src.Cursor(table, nil, nil)
	for c.Next() {
		rows = append(rows, rawRow{append([]byte(nil), c.Key()...), append([]byte(nil), c.Value()...)})
	}
	check(f.t, c.Close())
	return rows
}

// rewrite changes rows beneath the store, as a migration does.
func (f *fixture) rewrite(change func(backend.Batch)) {
	f.write(func(w *Writer) { change(w.batch) })
}

func (f *fixture) decompressAll() (changed int) { return f.lowerAll(tables.History, Decompress) }

func (f *fixture) lowerAll(table backend.Table, lower func([]byte) ([]byte, bool, error)) (changed int) {
	rows := f.rows(table)
	f.rewrite(func(b backend.Batch) {
		for _, r := range rows {
			plain, did, err := lower(r.value)
			check(f.t, err)
			if did {
				changed++
				check(f.t, b.Put(table, r.key, plain))
			}
		}
	})
	return changed
}

// audit checks the derived tables and totals against Keys and History.
func (f *fixture) audit() error {
	var total Summary
	for _, raw := range f.rows(tables.History) {
		r, err := parseRow(link{}, raw.value)
		if err != nil {
			return err
		}
		total.LogicalBytes += r.logicalBytes()
	}
	heads := f.rows(tables.Keys)
	var start []byte
	for _, raw := range f.rows(tables.Counts) {
		b, err := parseBucket(raw.key, raw.value)
		if err != nil {
			return err
		}
		found := tally{changed: b.changed}
		for ; len(heads) > 0 && b.span.Contains(heads[0].key); heads = heads[1:] {
			h, err := parseHead(heads[0].key, heads[0].value)
			if err != nil {
				return err
			}
			found.add(tally{live: oneIf(h.live()), rows: 1, changed: h.created})
		}
		if found != b.tally || string(start) != string(b.span.Start) {
			return fmt.Errorf("bucket %.20q after %.20q says %+v and holds %+v", b.span.Start, start, b.tally, found)
		}
		start = b.span.End
		total.Keys += b.live
	}
	if got := f.Summary(); len(heads) > 0 || got.Keys != total.Keys || got.LogicalBytes != total.LogicalBytes {
		return fmt.Errorf("the summary is %+v, the rows add up to %+v, and %d keys are in no bucket", got, total, len(heads))
	}
	return nil
}

// reads returns how many rows views yield while work runs.
func (f *fixture) reads(work func()) int64 {
	before := f.backend.reads.Load()
	work()
	return f.backend.reads.Load() - before
}

type countingBackend struct {
	backend.Backend
	// seeks counts those in History, where they are far apart.
	reads, historyReads, seeks atomic.Int64
}

func (b *countingBackend) View() (backend.View, error) {
	v, err := b.Backend.View()
	return countingView{v, b}, err
}

type countingView struct {
	backend.View
	of *countingBackend
}

func (v countingView) Get(t backend.Table, key []byte) ([]byte, bool, error) {
	v.of.reads.Add(1)
	v.of.historyReads.Add(oneIf(t == tables.History))
	return v.View.Get(t, key)
}

func (v countingView) Cursor(t backend.Table, lower, upper []byte) backend.Cursor {
	return countingCursor{v.View.Cursor(t, lower, upper), v.of, t}
}

type countingCursor struct {
	backend.Cursor
	of    *countingBackend
	table backend.Table
}

func (c countingCursor) Seek(key []byte) bool {
	c.of.seeks.Add(oneIf(c.table == tables.History))
	return c.Cursor.Seek(key)
}

func (c countingCursor) Value() []byte {
	c.of.reads.Add(1)
	c.of.historyReads.Add(oneIf(c.table == tables.History))
	return c.Cursor.Value()
}
