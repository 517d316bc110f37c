package main

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/rungkv/rung/conformance/internal/faults"
	"github.com/rungkv/rung/conformance/internal/seeds"
)

const progressInterval = 15 * time.Second

// search runs many plans, and goes on after a failure.
type search struct {
	driver
	// expected is how many plans there will be.
	expected int
	totals   totals
	coverage *seeds.Coverage
	kinds    []*failures
	// progressAt is when progress is next printed.
	progressAt time.Time
}

// failures are those of one kind.
type failures struct {
	headline string
	// replays has a command for each, and shrunk is the file of the first one's smallest plan.
	replays []string
	shrunk  string
	kind    string
}

func (d driver) newSearch(expected int) *search {
	return &search{driver: d, expected: expected, totals: totals{}, coverage: seeds.NewCoverage(seeds.Paths), progressAt: time.Now().Add(progressInterval)}
}

func (d driver) searchSeeds(ctx context.Context, engines seeds.Engines, first uint64, n int, steer bool) error {
	s := d.newSearch(n)
	plans, unsteered := s.coverage.Steer(engines.Plan, first, n), ""
	if !steer {
		plans, unsteered = engines.Plans(first, n), " STEER=false"
	}
	d.printf("make simulate SEEDS=%d SEED=%d%s%s\n", n, first, engines.Variables(), unsteered)
	err := s.try(ctx, plans, bySeed(engines))
	s.printTotals()
	if err == nil {
		s.printPaths()
	}
	return errors.Join(err, s.verdict())
}

func (d driver) searchPlan(ctx context.Context, saved savedPlan, n int) error {
	s := d.newSearch(n)
	err := s.try(ctx, seeds.Schedules(saved.Plan, n), d.byFile)
	s.printTotals()
	return errors.Join(err, s.verdict())
}

// replayer returns the command that runs a plan again.
type replayer func(faults.Plan) (string, error)

func bySeed(engines seeds.Engines) replayer {
	return func(p faults.Plan) (string, error) {
		return fmt.Sprintf("make simulate SEED=%d%s", p.Seed, engines.Variables()), nil
	}
}

func (d driver) byFile(p faults.Plan) (string, error) {
	file, err := savedPlan{FoundBy: p.Seed, Plan: p}.save(d.reports, nameOf(p))
	return "make simulate PLAN=" + file, err
}

func (s *search) try(ctx context.Context, plans iter.Seq[faults.Plan], replay replayer) error {
	for o, err := range s.run.Each(ctx, plans) {
		if err != nil {
			return err
		}
		s.totals.add(o)
		s.coverage.Add(o)
		if o.Failed() {
			if err := s.addFailure(ctx, o, replay); err != nil {
				return err
			}
		}
		if time.Now().After(s.progressAt) {
			s.progressAt = time.Now().Add(progressInterval)
			all := s.totals.sum()
			s.printf("%d of %d seeds, %v simulated, %d failed\n", all.seeds, s.expected, all.simulated.Round(time.Second), all.failed)
		}
	}
	return nil
}

// addFailure shrinks only the first failure of each kind.
func (s *search) addFailure(ctx context.Context, o seeds.Outcome, replay replayer) error {
	command, err := replay(o.Plan)
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(s.kinds, func(f *failures) bool { return f.kind == o.Kind() }); i >= 0 {
		s.kinds[i].replays = append(s.kinds[i].replays, command)
		s.printf("FAIL seed %d, like failure %d: %s\n", o.Plan.Seed, i+1, command)
		return nil
	}
	f := &failures{kind: o.Kind(), headline: o.Headline(), replays: []string{command}}
	s.kinds = append(s.kinds, f)
	s.printf("\nFAIL seed %d, failure %d\n%s\n\n%s\n\nReplay it: %s\n", o.Plan.Seed, len(s.kinds), o.Plan, cause(o), command)

	small, interrupted := s.run.Shrink(ctx, o)
	file, err := savedPlan{FoundBy: o.Plan.Seed, Plan: small.Plan}.save(s.reports, nameOf(o.Plan)+"-shrunk")
	if err != nil {
		return errors.Join(interrupted, err)
	}
	if f.shrunk = file; interrupted != nil {
		return interrupted
	}
	logged, err := s.runLogged(ctx, small.Plan, s.planLogs(file))
	if err != nil {
		return err
	}
	s.printf("\nShrunk to %s\n%s\nReplay it: make simulate PLAN=%s\nThe logs are in %s\n", small.Plan, small.Headline(), file, s.planLogs(file))
	if logged.Kind() != small.Kind() {
		s.printf("The run that wrote them did not replay the failure.\n")
	}
	s.printf("\n")
	return nil
}

// verdict lists the kinds of failure, and returns an error if there are any.
func (s *search) verdict() error {
	if !s.replays {
		s.printf("\n%s\n", seeds.CannotReplay)
	}
	for i, f := range s.kinds {
		s.printf("\nFailure %d, in %d of the seeds: %.300s\n    %s\n", i+1, len(f.replays), f.headline, f.replays[0])
		if f.shrunk != "" {
			s.printf("    make simulate PLAN=%s\n", f.shrunk)
		}
	}
	if all := s.totals.sum(); all.failed > 0 {
		return fmt.Errorf("%d of %d seeds failed", all.failed, all.seeds)
	}
	return nil
}
