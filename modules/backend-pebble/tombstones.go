package pebble

import (
	"context"
	"sync"
	"time"
)

// A cursor steps over a deleted row, and its tombstone, until a compaction has
// dropped both. Pebble may never get to a range that is no longer written, so a
// range is compacted once cursors have wasted enough steps on it.
const (
	// A cursor has wasted its steps if it took more than minWastedSteps, and more
	// than wastedStepsPerRow for each row that it returned.
	minWastedSteps    = 512
	wastedStepsPerRow = 8
	// wastedStepsPerCompaction take about as long as a small compaction.
	wastedStepsPerCompaction = 200_000
	// After such a compaction, the next waits for compactionRest times as long as it took.
	compactionRest = 10
)

// deletedRange is a range of Pebble's keys, both ends included.
type deletedRange struct {
	start, end  []byte
	wastedSteps int
}

// deletedRanges collects cursors' reports.
type deletedRanges struct {
	// due has a value when a compaction is worth its cost.
	due chan struct{}

	mu          sync.Mutex
	worst       deletedRange
	wastedSteps int
}

func (d *deletedRanges) report(r deletedRange) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if r.wastedSteps >= d.worst.wastedSteps {
		d.worst = r
	}
	if d.wastedSteps += r.wastedSteps; d.wastedSteps >= wastedStepsPerCompaction {
		raise(d.due)
	}
}

// take returns the worst range, and forgets all reports.
func (d *deletedRanges) take() (worst deletedRange) {
	d.mu.Lock()
	defer d.mu.Unlock()
	worst, d.worst, d.wastedSteps = d.worst, deletedRange{}, 0
	select {
	case <-d.due:
	default:
	}
	return worst
}

// compactDeletedRanges runs until ctx ends or the storage fails. Cursors can seek
// past a range at once, while its compaction may have to wait for an earlier one.
func (s *store) compactDeletedRanges(ctx context.Context) {
	next := make(chan deletedRange, 1)
	var compacting sync.WaitGroup
	defer compacting.Wait()
	compacting.Go(func() { s.compactInTurn(ctx, next) })
	for {
		select {
		case <-s.deleted.due:
		case <-ctx.Done():
			return
		}
		r := s.deleted.take()
		if err := s.findEmpty(r.start, r.end); err != nil {
			s.health.fail(err)
			return
		}
		s.deleted.take() // those reports came from the state before
		select {
		case <-next: // the latest range replaces one that is still waiting
		default:
		}
		next <- r
	}
}

func (s *store) compactInTurn(ctx context.Context, next <-chan deletedRange) {
	for {
		var r deletedRange
		select {
		case r = <-next:
		case <-ctx.Done():
			return
		}
		began := time.Now()
		if err := s.compact(ctx, r.start, r.end); err != nil {
			if ctx.Err() == nil {
				s.health.fail(err)
			}
			return
		}
		s.empty.watch(nil)
		select {
		case <-time.After(compactionRest * time.Since(began)):
		case <-ctx.Done():
			return
		}
	}
}
