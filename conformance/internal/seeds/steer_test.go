package seeds

import (
	"maps"
	"slices"
	"testing"

	"github.com/rungkv/rung/conformance/internal/faults"
	"github.com/rungkv/rung/conformance/internal/simulator"
)

func TestSteeringChoosesSeedsForTheRarestPathsThatCanBeReached(t *testing.T) {
	every := func(n uint64) func(faults.Plan) bool { return func(p faults.Plan) bool { return p.Seed%n == 0 } }
	coverage := NewCoverage([]Path{
		{"beyond every plan", reached("nothing").anywhere, func(faults.Plan) bool { return false }},
		{"common", reached("common").anywhere, every(1)},
		{"rare", reached("rare").anywhere, every(100)},
	})
	var chosen []uint64
	for plan := range coverage.Steer(func(seed uint64) faults.Plan { return faults.Plan{Seed: seed} }, 1, 200) {
		chosen = append(chosen, plan.Seed)
		events := []simulator.Event{{Kind: simulator.Reached, Text: "common"}}
		if every(100)(plan) {
			events = append(events, simulator.Event{Kind: simulator.Reached, Text: "rare"})
		}
		coverage.Add(Outcome{Result: simulator.Result{Events: events}})
	}
	if len(chosen) != 200 || chosen[0] != 1 || !slices.IsSorted(chosen) || len(slices.Compact(slices.Clone(chosen))) != 200 {
		t.Errorf("the seeds are %v", chosen)
	}
	// Seeds in a row would reach the rare path twice.
	if counts := maps.Collect(coverage.All()); counts["rare"] < 15 || counts["common"] != 200 || counts["beyond every plan"] != 0 {
		t.Errorf("the counts are %v", counts)
	}
}
