package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rungkv/rung/conformance/internal/faults"
	"github.com/rungkv/rung/conformance/internal/seeds"
	"github.com/rungkv/rung/conformance/internal/simulator"
)

// fake returns a driver whose results a function gives, and what it prints.
func fake(t *testing.T, result func(faults.Plan) simulator.Result) (driver, *strings.Builder) {
	out := new(strings.Builder)
	run := func(_ context.Context, p faults.Plan) (seeds.Outcome, error) {
		return seeds.Outcome{Plan: p, Result: result(p), CPU: time.Second / 4}, nil
	}
	logged := func(ctx context.Context, p faults.Plan, _ string) (seeds.Outcome, error) { return run(ctx, p) }
	return driver{run: run, runLogged: logged, replays: true, reports: t.TempDir(), out: out}, out
}

func TestBadInputIsRefusedBeforeTheBuild(t *testing.T) {
	file := func(content string) string {
		path := filepath.Join(t.TempDir(), "plan.json")
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	for args, want := range map[string]string{
		"-seed=-1 run":                                        `SEED is "-1"`,
		"-count=0 run":                                        `SEEDS is "0"`,
		"-count=many repeat":                                  `TIMES is "many"`,
		"-steer=maybe run":                                    `STEER is "maybe"`,
		"-backend=sqlite run":                                 "one of: bbolt, pebble",
		"-consensus=paxos test":                               "one of: etcdraft, hashiraft",
		"-plan=missing.json run":                              "missing.json: no such file",
		"-plan=some.json -seed=3 run":                         "give PLAN without SEED",
		"-plan=" + file("{") + " run":                         "holds no plan: line 1: unexpected end",
		"-plan=" + file("{}\n\nmore") + " run":                "line 3: invalid character 'm'",
		"-plan=" + file("{\n\"Heartbeat\": \"1s\"}") + " run": "line 2: json: cannot unmarshal string",
		"-plan=" + file("\uFEFF{}") + " -fault=Lost. keep":    `Backend is "", and must be one of`,
		"-count=1 repeat":                                     "nothing to compare",
		"-plan=" + file(`{"Mumbers": 3}`) + " -count=2 run":   `unknown field "Mumbers"`,
		"-plan=some.json keep":                                "FAULT=",
		"walk":                                                "none of the commands",
	} {
		if err := run(t.Context(), strings.Fields(args)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, and not %q", args, err, want)
		}
	}
}

func TestASearchGoesOnAndShrinksTheFirstFailureOfEachKind(t *testing.T) {
	d, out := fake(t, func(p faults.Plan) simulator.Result {
		r := simulator.Result{Simulated: 20 * time.Second, Operations: 100}
		switch p.Seed {
		case 13, 27:
			r.Failure = fmt.Sprintf("revision %d was lost", p.Seed)
		case 35:
			r.Failure = "there is no leader"
		}
		return r
	})
	engines := seeds.Engines{Backend: "pebble"}
	if err := d.searchSeeds(t.Context(), engines, 11, 30, false); err == nil || err.Error() != "3 of 30 seeds failed" {
		t.Errorf("the error is %v", err)
	}
	for _, want := range []string{
		`Failure 1, in 2 of the seeds: revision 13 was lost\n +make simulate SEED=13 BACKEND=pebble\n`,
		`like failure 1: make simulate SEED=27 BACKEND=pebble\n`,
		`Failure 2, in 1 of the seeds: there is no leader`,
		`all +30 +3 +3000 +10m0s +7.5s +80 \(80 to 80\)`,
		`No seed reached: a snapshot during a downgrade`,
	} {
		if !regexp.MustCompile(want).MatchString(out.String()) {
			t.Errorf("the output lacks %q:\n%s", want, out)
		}
	}
	files, _ := filepath.Glob(filepath.Join(d.reports, "*.json"))
	if len(files) != 2 {
		t.Fatalf("the saved plans are %q", files)
	}
	saved, err := readPlan(files[0])
	if err != nil || saved.FoundBy != 13 || len(saved.String()) >= len(engines.Plan(13).String()) {
		t.Errorf("seed %d was shrunk to %s, with the error %v", saved.FoundBy, saved.Plan, err)
	}
}

func TestASearchLeavesTheFileThatItWasGiven(t *testing.T) {
	d, _ := fake(t, func(faults.Plan) simulator.Result { return simulator.Result{Failure: "lost"} })
	given := savedPlan{FoundBy: 13, Plan: seeds.Engines{}.Plan(13)}
	file, err := given.save(d.reports, nameOf(given.Plan)+"-shrunk")
	if err != nil || d.searchPlan(t.Context(), given, 1) == nil {
		t.Fatalf("saving gave %v, or the search passed", err)
	}
	if after, err := readPlan(file); err != nil || !reflect.DeepEqual(after, given) {
		t.Errorf("it holds %s, with the error %v", after, err)
	}
}

func FuzzParsePlan(f *testing.F) {
	for seed := range uint64(12) {
		text, err := json.Marshal(seeds.Engines{}.Plan(seed))
		if err != nil {
			f.Fatal(err)
		}
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		saved, err := parsePlan(text)
		if err != nil {
			return
		}
		written, err := json.Marshal(saved)
		if again, refusal := parsePlan(written); err != nil || refusal != nil || again.String() != saved.String() {
			t.Errorf("%s was read back as %s, with the errors %v and %v", saved, again, err, refusal)
		}
	})
}

func TestAKeptPlanIsTested(t *testing.T) {
	dir, found := t.TempDir(), savedPlan{FoundBy: 9, Plan: seeds.Engines{}.Plan(777_777)}
	const fault = "A leader's write was lost."
	file, err := found.save(t.TempDir(), "found")
	if err != nil {
		t.Fatal(err)
	}
	d, out := fake(t, func(p faults.Plan) simulator.Result {
		return simulator.Result{Digest: nameOf(p), Failure: map[uint64]string{777_778: "lost again"}[p.Seed]}
	})
	if first, second := keep(out, dir, file, fault), keep(out, dir, file, fault); first != nil || second != nil {
		t.Fatalf("keeping it gave %v, and keeping it again %v", first, second)
	}
	kept, err := readKept(dir)
	if found.Fault = fault; err != nil || !reflect.DeepEqual(kept, []savedPlan{found}) {
		t.Fatalf("got %+v and %v", kept, err)
	}
	if err := d.test(t.Context(), seeds.Engines{}, nil); err != nil {
		t.Errorf("the fixed seeds gave %v", err)
	}
	if err := d.test(t.Context(), seeds.Engines{}, kept); err == nil || !strings.Contains(out.String(), "kept for this fault: "+fault) {
		t.Errorf("the kept plan gave %v:\n%s", err, out)
	}
}

func TestReplaysMustAgreeAndSeedsMustDiffer(t *testing.T) {
	var runs atomic.Int64
	for want, digest := range map[string]func() string{
		"has 2 histories":      func() string { return fmt.Sprint(runs.Add(1)) },
		"have the same digest": func() string { return "constant" },
		"left no history":      func() string { return "" },
	} {
		d, _ := fake(t, func(faults.Plan) simulator.Result { return simulator.Result{Digest: digest()} })
		if err := d.test(t.Context(), seeds.Engines{}, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, and not %q", err, want)
		}
	}
}
