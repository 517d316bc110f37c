package main

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"os"
	"path/filepath"

	"github.com/rungkv/rung/conformance/internal/faults"
	"github.com/rungkv/rung/conformance/internal/seeds"
	"github.com/rungkv/rung/conformance/internal/simulator"
)

// defaultSeeds is how many seeds a defect may take.
const defaultSeeds = 3000

// schedules is how many are tried to see a failure again.
const schedules = 6

// simulation looks for defects with random seeds alone. It neither steers nor knows what
// a defect needs.
type simulation struct {
	engines seeds.Engines
	// first and limit are the seeds to try. With a first seed and no limit, that one is replayed.
	first *uint64
	limit int
	// program has every defect in it.
	program string
}

func (s *simulation) parse(seed, count string) (err error) {
	if s.first, err = seeds.ParseSeed(seed); err != nil {
		return err
	}
	if s.limit, err = seeds.ParseCount("SEEDS", count); err != nil {
		return err
	}
	return s.engines.Check()
}

func (s *simulation) build(ctx context.Context, dir string) error {
	root, err := os.Getwd()
	if err != nil {
		return err
	}
	files, err := patched(root, defects)
	if err != nil {
		return err
	}
	replace, err := writeFiles(dir, files)
	if err != nil {
		return err
	}
	s.program = filepath.Join(dir, "seed")
	replays, err := simulator.Build(ctx, root, s.program, replace)
	if err == nil && !replays {
		fmt.Println(seeds.CannotReplay)
	}
	return err
}

func (s *simulation) with(defect string) seeds.Program {
	return seeds.Program{Path: s.program, Env: []string{variable + "=" + defect}}
}

// try returns the first seed that fails with a defect and passes without it, and its symptom.
func (s *simulation) try(ctx context.Context, d defect) (evidence string, err error) {
	first, limit, replay := uint64(1), cmp.Or(s.limit, defaultSeeds), s.first != nil && s.limit == 0
	if s.first != nil {
		first = *s.first
	}
	if replay {
		logs := filepath.Join(seeds.Reports(), fmt.Sprintf("planted-%s-%d", d.name, first))
		plan := s.engines.Plan(first)
		if _, err := s.with(d.name).RunLogged(ctx, plan, logs); err != nil {
			return "", err
		}
		fmt.Printf("%s\nThe logs are in %s\n", plan, logs)
		limit = 1
	}
	o, err := firstToFind(ctx, s.with(d.name).Run, s.with("").Run, s.engines.Plans(first, limit))
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("        by   seed %d, after %d seeds\n        with %.200s", o.Plan.Seed, o.Plan.Seed-first+1, o.Headline()), nil
}

func firstToFind(ctx context.Context, planted, sound seeds.Runner, plans iter.Seq[faults.Plan]) (seeds.Outcome, error) {
	tried := 0
	for o, err := range planted.Each(ctx, plans) {
		if err != nil {
			return o, err
		}
		if tried++; !o.Failed() {
			continue
		}
		doubt, err := doubtOf(ctx, planted, sound, o.Plan)
		if err != nil || doubt == "" {
			return o, err
		}
		fmt.Printf("        seed %d does not count, as %.200s\n", o.Plan.Seed, doubt)
	}
	return seeds.Outcome{}, fmt.Errorf("none of %d seeds found it", tried)
}

// doubtOf says why the failure of a plan may have another cause than the planted fault, which
// also changes the schedule. It must recur under another schedule, and never without the fault.
func doubtOf(ctx context.Context, planted, sound seeds.Runner, plan faults.Plan) (string, error) {
	for i := range schedules {
		control, err := sound(ctx, plan)
		if err != nil || control.Failed() {
			return "it fails with no fault on: " + control.Headline(), err
		}
		if i > 0 {
			if again, err := planted(ctx, plan); err != nil || again.Failed() {
				return "", err
			}
		}
		plan.Seed += 1 << 32
	}
	return fmt.Sprintf("it fails under only one of %d schedules", schedules), nil
}
