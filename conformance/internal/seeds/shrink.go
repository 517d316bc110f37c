package seeds

import (
	"context"
	"iter"
	"time"

	"github.com/rungkv/rung/conformance/internal/faults"
)

// A smaller plan has another schedule, which may miss the failure by chance. So each is
// tried with several seeds, within a budget for the whole shrinking.
const (
	shrinkSeeds = 6
	shrinkRuns  = 400
	shrinkCPU   = 90 * time.Second
)

// Shrink returns the outcome of the smallest plan that it finds to fail in the same way.
// With an error, that is the smallest so far.
func (run Runner) Shrink(ctx context.Context, failed Outcome) (Outcome, error) {
	kind, runs, cpu := failed.Kind(), 0, time.Duration(0)
	for smaller := true; smaller; {
		smaller = false
		for o, err := range run.Each(ctx, candidates(failed.Plan)) {
			if err != nil {
				return failed, err
			}
			if smaller = o.Failed() && o.Kind() == kind; smaller {
				failed = o
			}
			if runs, cpu = runs+1, cpu+o.CPU; runs >= shrinkRuns || cpu >= shrinkCPU {
				return failed, nil
			}
			if smaller {
				break
			}
		}
	}
	return failed, nil
}

// candidates yields every smaller plan with one seed before any with the next.
func candidates(plan faults.Plan) iter.Seq[faults.Plan] {
	return func(yield func(faults.Plan) bool) {
		for i := range uint64(shrinkSeeds) {
			for smaller := range plan.Smaller() {
				if smaller.Seed += i; !yield(smaller) {
					return
				}
			}
		}
	}
}
