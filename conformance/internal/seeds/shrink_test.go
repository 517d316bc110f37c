package seeds

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/rungkv/rung/conformance/internal/faults"
	"github.com/rungkv/rung/conformance/internal/simulator"
)

// failing returns a runner whose failures a function gives.
func failing(failure func(faults.Plan) string) Runner {
	return func(_ context.Context, p faults.Plan) (Outcome, error) {
		return Outcome{Plan: p, Result: simulator.Result{Failure: failure(p)}}, nil
	}
}

func kinds(p faults.Plan) (all []faults.Kind) {
	for _, step := range p.Steps() {
		for _, f := range step.Faults {
			all = append(all, f.Kind)
		}
	}
	return all
}

func planWith(each ...faults.Kind) faults.Plan {
	p := faults.Plan{Seed: 1, Members: 3, Start: "3.6"}
	for _, kind := range each {
		p.Sequences = append(p.Sequences, faults.Sequence{{Action: faults.Compact, Settles: "3.6", Faults: []faults.Fault{{Kind: kind}, {Kind: faults.Mute}}}})
	}
	return p
}

func shrink(t *testing.T, run Runner, p faults.Plan) Outcome {
	t.Helper()
	failed, _ := run(t.Context(), p)
	small, err := run.Shrink(t.Context(), failed)
	if err != nil || small.Kind() != failed.Kind() {
		t.Fatalf("%q was shrunk to %q, with the error %v", failed.Failure, small.Failure, err)
	}
	return small
}

func TestShrinkingKeepsOnlyWhatThisKindOfFailureNeeds(t *testing.T) {
	run := failing(func(p faults.Plan) string {
		if slices.Contains(kinds(p), faults.Pause) && slices.Contains(kinds(p), faults.PowerCut) {
			return "a write was lost"
		}
		return "there is no leader"
	})
	small := shrink(t, run, planWith(faults.Kill, faults.Pause, faults.Isolate, faults.PowerCut, faults.Kill))
	if got := kinds(small.Plan); !slices.Equal(got, []faults.Kind{faults.Pause, faults.PowerCut}) {
		t.Errorf("the faults %q remain", got)
	}
}

func TestShrinkingTriesOtherSchedules(t *testing.T) {
	original := planWith(faults.Kill, faults.Pause, faults.Isolate)
	run := failing(func(p faults.Plan) string {
		if all := kinds(p); len(all) == len(kinds(original)) || p.Seed == 4 && slices.Contains(all, faults.Pause) {
			return "a write was lost"
		}
		return ""
	})
	if small := shrink(t, run, original); len(kinds(small.Plan)) != 1 {
		t.Errorf("it was shrunk to %s", small.Plan)
	}
}

func TestShrinkingEndsWithItsBudget(t *testing.T) {
	var runs, whole atomic.Int64
	original := planWith(slices.Repeat([]faults.Kind{faults.Kill}, 300)...)
	run := failing(func(faults.Plan) string {
		if runs.Add(1); whole.CompareAndSwap(0, 1) {
			return "a write was lost"
		}
		return ""
	})
	candidates := len(slices.Collect(candidates(original)))
	if shrink(t, run, original); runs.Load() < shrinkRuns || runs.Load() > int64(candidates)/2 {
		t.Errorf("%d of %d candidates ran", runs.Load(), candidates)
	}
}

func TestOutcomesComeInOrderUntilAnError(t *testing.T) {
	broken := errors.New("no space")
	run := Runner(func(_ context.Context, p faults.Plan) (Outcome, error) {
		return Outcome{Plan: p}, map[uint64]error{700: broken}[p.Seed]
	})
	next := uint64(0)
	for o, err := range run.Each(t.Context(), Schedules(faults.Plan{}, 1000)) {
		if o.Plan.Seed != next || (err == broken) != (next == 700) {
			t.Fatalf("outcome %d is of seed %d, with the error %v", next, o.Plan.Seed, err)
		}
		next++
	}
	if next != 701 {
		t.Errorf("there were %d outcomes", next)
	}
}

func TestPlansAreTakenEquallyFarAheadOnEveryMachine(t *testing.T) {
	run := Runner(func(context.Context, faults.Plan) (Outcome, error) { return Outcome{}, nil })
	takenWith := func(cores int) (taken int) {
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(cores))
		plans := func(yield func(faults.Plan) bool) {
			for yield(faults.Plan{}) {
				taken++
			}
		}
		for _, err := range run.Each(t.Context(), plans) {
			if err != nil {
				t.Fatal(err)
			}
			break
		}
		return taken
	}
	if few, many := takenWith(1), takenWith(4); few != many {
		t.Errorf("one core takes %d plans before the first outcome, and four take %d", few, many)
	}
}

func TestFailuresDifferInKindOnlyByTheirWords(t *testing.T) {
	groups := [][]string{
		{`step 1, upgrade: m2 lost "a b" at revision 17`, `step 12 (cut over): m5 lost "c" at revision 9` + "\nmore"},
		{"members m1, m2 and m3 took 1.5s", "members m4 took 20ms"},
		{"panic: index out of range [3] with length 2", "panic: index out of range [10] with length 0"},
		{"panic: close of closed channel"},
		{"watches:\n  revision 4 is missing", "watches:\n  revision 51 came twice"},
		{"no write came\nmember m1 exited unasked: 1\n\t{}\n\trung: the log is corrupt", "member m2 exited unasked: 1\n\trung: the log is corrupt\nmore"},
		{"member m2 exited unasked: 1\n\trung: cannot join"},
	}
	seen := map[string]int{}
	for i, group := range groups {
		for _, failure := range group {
			kind := Outcome{Result: simulator.Result{Failure: failure}}.Kind()
			if j, found := seen[kind]; found && j != i || !found && len(seen) != i {
				t.Errorf("%q has the kind %q, among %v", failure, kind, seen)
			}
			seen[kind] = i
		}
	}
}
