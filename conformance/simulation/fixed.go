package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/rungkv/rung/conformance/internal/faults"
	"github.com/rungkv/rung/conformance/internal/seeds"
)

// These sizes keep "make test-simulation" under two minutes.
const (
	// fixedSeeds and repeatedSeeds are for each combination.
	fixedSeeds    = 15
	repeatedSeeds = 2
	// keptSchedules is for each kept plan. Any change to the code gives a plan another
	// schedule than the one that found its fault, so several are tried.
	keptSchedules = 16
)

// test runs the fixed seeds and the kept plans, and checks that seeds replay.
func (d driver) test(ctx context.Context, engines seeds.Engines, kept []savedPlan) error {
	combinations := engines.Combinations()
	kept = slices.DeleteFunc(slices.Clone(kept), func(s savedPlan) bool {
		return !slices.Contains(combinations, seeds.Engines{Backend: s.Backend, Consensus: s.Consensus})
	})
	s := d.newSearch(len(combinations)*fixedSeeds + len(kept)*keptSchedules)
	var repeated []faults.Plan
	for _, pair := range combinations {
		// Each combination has seeds of its own, whichever others run.
		first := uint64(1 + 1000*slices.Index(seeds.Engines{}.Combinations(), pair))
		if err := s.try(ctx, pair.Plans(first, fixedSeeds), bySeed(pair)); err != nil {
			return err
		}
		repeated = slices.AppendSeq(repeated, pair.Plans(first, repeatedSeeds))
	}
	for _, saved := range kept {
		before := s.totals.sum().failed
		if err := s.try(ctx, seeds.Schedules(saved.Plan, keptSchedules), d.byFile); err != nil {
			return err
		}
		if s.totals.sum().failed > before {
			d.printf("That plan was kept for this fault: %s\n", saved.Fault)
		}
	}
	s.printTotals()
	if !d.replays {
		return s.verdict()
	}
	d.printf("\n")
	return errors.Join(d.checkReplays(ctx, repeated, 2), s.verdict())
}

// repeat runs one seed many times on each combination.
func (d driver) repeat(ctx context.Context, engines seeds.Engines, seed uint64, times int) error {
	var plans []faults.Plan
	for _, pair := range engines.Combinations() {
		plans = append(plans, pair.Plan(seed))
	}
	return d.checkReplays(ctx, plans, times)
}

// checkReplays requires one history of each plan, and another of each seed. The second
// shows that the digest covers something.
func (d driver) checkReplays(ctx context.Context, plans []faults.Plan, times int) error {
	var problems []error
	seedOf := map[string]uint64{}
	for _, plan := range plans {
		pair := seeds.Engines{Backend: plan.Backend, Consensus: plan.Consensus}
		runs, commonest, failed := map[string]int{}, "", false
		for o, err := range d.run.Each(ctx, slices.Values(slices.Repeat([]faults.Plan{plan}, times))) {
			if err != nil {
				return err
			}
			if o.Digest == "" {
				return fmt.Errorf("seed %d on %s left no history: %s", plan.Seed, pair, cause(o))
			}
			if runs[o.Digest]++; runs[o.Digest] > runs[commonest] {
				commonest = o.Digest
			}
			failed = failed || o.Failed()
		}
		d.printf("Seed %d on %s has the same history in %d of %d runs.\n", plan.Seed, pair, runs[commonest], times)
		if failed {
			d.printf("It fails: make simulate SEED=%d%s\n", plan.Seed, pair.Variables())
		}
		if len(runs) > 1 {
			problems = append(problems, fmt.Errorf("a seed has %d histories; compare the logs of two runs of `make simulate SEED=%d%s`", len(runs), plan.Seed, pair.Variables()))
		}
		if other, seen := seedOf[commonest]; seen && other != plan.Seed {
			problems = append(problems, fmt.Errorf("seeds %d and %d have the same digest, %s", other, plan.Seed, commonest))
		}
		seedOf[commonest] = plan.Seed
	}
	return errors.Join(problems...)
}
