package seeds

import (
	"context"
	"iter"
	"runtime"
	"sync"

	"github.com/rungkv/rung/conformance/internal/faults"
)

// ahead is how many plans are taken before the first outcome. It is the same on every
// machine, so that a run which steers by the outcomes can be repeated on another.
const ahead = 64

// Each runs plans on all cores, and yields their outcomes in the plans' order. It stops
// after an error.
func (run Runner) Each(ctx context.Context, plans iter.Seq[faults.Plan]) iter.Seq2[Outcome, error] {
	type job struct {
		plan    faults.Plan
		outcome Outcome
		err     error
		done    chan struct{}
	}
	return func(yield func(Outcome, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		waiting := make(chan *job, ahead)
		var workers sync.WaitGroup
		defer func() { cancel(); close(waiting); workers.Wait() }()
		for range runtime.GOMAXPROCS(0) {
			workers.Go(func() {
				for j := range waiting {
					if j.err = context.Cause(ctx); j.err == nil {
						j.outcome, j.err = run(ctx, j.plan)
					}
					close(j.done)
				}
			})
		}

		var taken []*job
		yieldOldest := func() bool {
			j := taken[0]
			taken = taken[1:]
			<-j.done
			return yield(j.outcome, j.err) && j.err == nil
		}
		for plan := range plans {
			j := &job{plan: plan, done: make(chan struct{})}
			taken = append(taken, j)
			waiting <- j
			if len(taken) == ahead && !yieldOldest() {
				return
			}
		}
		for len(taken) > 0 && yieldOldest() {
		}
	}
}
