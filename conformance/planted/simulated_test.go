package main

import (
	"context"
	"slices"
	"testing"

	"github.com/rungkv/rung/conformance/internal/faults"
	"github.com/rungkv/rung/conformance/internal/seeds"
)

func failingAt(failing ...uint64) seeds.Runner {
	return func(_ context.Context, p faults.Plan) (seeds.Outcome, error) {
		o := seeds.Outcome{Plan: p}
		if slices.Contains(failing, p.Seed%(1<<32)) {
			o.Failure = "a write was lost"
		}
		return o, nil
	}
}

func TestOnlyASeedThatPassesWithoutTheFaultFindsIt(t *testing.T) {
	plans := seeds.Engines{}.Plans(1, 50)
	if o, err := firstToFind(t.Context(), failingAt(3, 7, 9), failingAt(3), plans); err != nil || o.Plan.Seed != 7 {
		t.Errorf("got seed %d and %v", o.Plan.Seed, err)
	}
	if o, err := firstToFind(t.Context(), failingAt(3, 51), failingAt(3), plans); err == nil {
		t.Errorf("seed %d found it", o.Plan.Seed)
	}
}

func TestAFailureUnderOneScheduleAloneFindsNothing(t *testing.T) {
	once := func(ctx context.Context, p faults.Plan) (seeds.Outcome, error) {
		if p.Seed == 3 {
			return failingAt(3)(ctx, p)
		}
		return failingAt(7)(ctx, p)
	}
	if o, err := firstToFind(t.Context(), once, failingAt(), seeds.Engines{}.Plans(1, 50)); err != nil || o.Plan.Seed != 7 {
		t.Errorf("got seed %d and %v", o.Plan.Seed, err)
	}
}
