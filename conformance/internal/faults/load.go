package faults

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rungkv/rung/internal/check"
	"github.com/rungkv/rung/internal/load"
)

// loadConfig returns the plan's load, under a prefix that no earlier one has used.
func (r *Runner) loadConfig() load.Config {
	r.loads++
	shape := r.plan.Load
	return load.Config{
		Client: r.Cluster.ClientConfig(), Seed: r.plan.Seed + uint64(r.loads), Prefix: fmt.Sprintf("/%d/", r.loads),
		Writers: shape.Writers, Registers: shape.Registers, ValueSize: shape.ValueSize, Interval: shape.Interval,
		Pinned: shape.Pinned, Rewind: shape.Rewind, ShortLeases: shape.ShortLeases, LeaseTTL: r.plan.leaseTTL(),
	}
}

func (r *Runner) startLoad(ctx context.Context) error { return r.replaceLoad(ctx, r.loadConfig()) }

// replaceLoad ends the last load, if there was one, starts another and waits for its first writes.
func (r *Runner) replaceLoad(ctx context.Context, config load.Config) (err error) {
	ctx, cancel := r.plan.bounded(ctx)
	defer cancel()
	if r.Load != nil {
		r.Load.Close()
	}
	r.calm = nil
	if r.Load, err = load.Start(ctx, config); err != nil {
		return err
	}
	r.startSampling()
	return r.Load.AwaitWrites(ctx, writesPerStep)
}

// finishLoad stops the load, checks its history, and checks that the members agree.
func (r *Runner) finishLoad(ctx context.Context) error {
	ctx, cancel := r.plan.bounded(ctx)
	defer cancel()
	history, err := r.stopLoad(ctx)
	r.history = history
	r.world.Saw(history)
	if err != nil {
		return err
	}
	r.world.Logf("%s", history.Summary())
	if err := errors.Join(check.History(history), check.NoFailures(r.inCalm(history))); err != nil {
		return err
	}
	return check.Agreement(ctx, r.Cluster)
}

// inCalm returns the requests that began and ended within one step that was planned and had no fault.
func (r *Runner) inCalm(history *load.History) *load.History {
	return history.Only(func(op load.Operation) bool {
		return slices.ContainsFunc(r.calm, func(s load.Span) bool { return s.Holds(op) })
	})
}

// leaseTTL is long enough for a renewal to get through after the longest of the plan's faults.
func (p Plan) leaseTTL() int64 { return 15 + 3*int64(p.longestFault()/time.Second) }

func (p Plan) longestFault() (longest time.Duration) {
	for _, step := range p.Steps() {
		for _, f := range step.Faults {
			longest = max(longest, f.After+f.Lasts)
		}
	}
	return longest
}
