package seeds

import (
	"iter"
	"slices"

	"github.com/rungkv/rung/conformance/internal/faults"
)

// Coverage counts the seeds that have reached each of its paths.
type Coverage struct {
	paths []Path
	// reached and sought count, for each path, the seeds that came to it and those chosen for it.
	reached, sought []int
}

// NewCoverage returns counts of zero.
func NewCoverage(paths []Path) *Coverage {
	return &Coverage{paths, make([]int, len(paths)), make([]int, len(paths))}
}

// Add counts the paths that a seed has reached.
func (c *Coverage) Add(o Outcome) {
	for i, path := range c.paths {
		if path.Reached(o.Events) {
			c.reached[i]++
		}
	}
}

// All yields the name of each path with its count.
func (c *Coverage) All() iter.Seq2[string, int] {
	return func(yield func(string, int) bool) {
		for i := 0; i < len(c.paths) && yield(c.paths[i].Name, c.reached[i]); i++ {
		}
	}
}

const (
	// lookAhead is how many seeds may be skipped for one that suits a path.
	lookAhead = 300
	// seekingsPerReach makes seeking count a little, so that a path that no plan can
	// reach does not take every turn.
	seekingsPerReach = 4
)

// Steer returns the plans of n rising seeds. Every other one is the next seed whose plan
// suits the path that is reached least. The rest are taken as they come, for the faults
// that lie on no named path.
func (c *Coverage) Steer(planOf func(seed uint64) faults.Plan, first uint64, n int) iter.Seq[faults.Plan] {
	return func(yield func(faults.Plan) bool) {
		for seed, i := first, 0; i < n; seed, i = seed+1, i+1 {
			if i%2 == 1 {
				seed = c.rarest().nextSuited(planOf, seed)
			}
			if !yield(planOf(seed)) {
				return
			}
		}
	}
}

func (c *Coverage) rarest() Path {
	scores := make([]int, len(c.paths))
	for i := range scores {
		scores[i] = c.reached[i]*seekingsPerReach + c.sought[i]
	}
	i := slices.Index(scores, slices.Min(scores))
	c.sought[i]++
	return c.paths[i]
}

// nextSuited returns from itself if no seed within reach suits the path.
func (p Path) nextSuited(planOf func(seed uint64) faults.Plan, from uint64) uint64 {
	for seed := from; seed-from < lookAhead; seed++ {
		if p.Suits(planOf(seed)) {
			return seed
		}
	}
	return from
}
