package mvcc

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rungkv/rung/modules/server/internal/format/tables"
)

func TestACompactionRestsUntilItIsOvertaken(t *testing.T) {
	const batchTime = 2 * time.Millisecond
	for _, overtaken := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			f := newFixture(t)
			for range 2 * compactionRows {
				f.write(func(w *Writer) { f.put(w, "k", "v") })
			}
			f.compact(f.Revision() - 1)

			ctx, stop := context.WithCancel(t.Context())
			defer stop()
			began := time.Now()
			check(t, f.RunCompaction(ctx, func(write func(*Writer) error) error {
				if overtaken {
					f.compact(f.Revision())
				}
				time.Sleep(batchTime)
				stop()
				return f.update(write)
			}, func() bool { return false }))
			if rest := time.Since(began) - batchTime; (rest == 0) != overtaken {
				t.Errorf("overtaken %t: rested %v", overtaken, rest)
			}
		})
	}
}

func TestAnOvertakenCompactionTakesLargerBatches(t *testing.T) {
	f := newFixture(t)
	for range 10 * compactionRows {
		f.write(func(w *Writer) { f.put(w, "k", "v") })
	}
	first := f.Revision() - 1
	f.compact(first)

	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	batches := 0
	check(t, f.RunCompaction(ctx, func(write func(*Writer) error) error {
		if batches++; batches == 1 {
			f.compact(f.Revision())
		} else {
			stop()
		}
		return f.update(write)
	}, func() bool { return false }))
	if left := len(f.rows(tables.History)); left > 3 {
		t.Errorf("%d rows are left after %d batches", left, batches)
	}
}
