package offline

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"slices"
	"strings"

	"github.com/rungkv/rung/modules/server/internal/cluster/timeline"
)

// unfinished follows the name of a timeline.
const unfinished = "cannot be restored: its first snapshot is unfinished, or missing"

func defineVerify(flags *flag.FlagSet) action {
	var key keyFlags
	var only timeline.Number
	key.define(flags)
	defineCount(flags, &only, "timeline", "Check only timeline `N`. Default: all.")
	return func(ctx context.Context, env Env, operands []string) error {
		return env.withContinuous(ctx, operands[0], key, func(c continuous) error { return c.verify(ctx, env, only) })
	}
}

func (c continuous) verify(ctx context.Context, env Env, only timeline.Number) error {
	if len(c.timelines) == 0 {
		return c.noTimelines()
	}
	chosen := slices.DeleteFunc(slices.Clone(c.timelines), func(t timeline.Timeline) bool { return only != 0 && t.Number != only })
	if len(chosen) == 0 {
		return fmt.Errorf("there is no timeline %s; `rung backup list` shows them", only)
	}
	if only == 0 {
		chosen = slices.DeleteFunc(chosen, func(t timeline.Timeline) bool { return t.Stray(c.timelines) })
	}
	var failures []string
	for i, t := range chosen {
		meter := newMeter(env.Stderr, "Verifying timeline "+t.Number.String())
		found, err := c.Verify(ctx, t, meter.advance)
		if meter.end(err) != nil {
			return err
		}
		switch t = found.Timeline; {
		case len(found.Faults) > 0:
			failures = append(failures, reportFaults(env, t, found.Faults))
		case t.Restorable():
			printf(env.Stdout, "Verified %d files, %s: %s.\n", found.Files, size(found.Bytes), t.Describe())
		default:
			if printf(env.Stdout, "Timeline %s %s.\n", t.Number, unfinished); i == len(chosen)-1 {
				failures = append(failures, fmt.Sprintf("timeline %s cannot be restored", t.Number))
			}
		}
	}
	if len(failures) > 0 {
		return errors.New(strings.Join(failures, "; "))
	}
	return nil
}

// reportFaults prints each fault, but only the first of the files whose key is lacking. It returns a summary.
func reportFaults(env Env, t timeline.Timeline, faults []error) string {
	locked := 0
	for _, fault := range faults {
		if errors.Is(fault, timeline.ErrWrongKey) {
			if locked++; locked > 1 {
				continue
			}
		}
		printf(env.Stdout, "Timeline %s: %s.\n", t.Number, printable(fault.Error()))
	}
	if locked > 1 {
		printf(env.Stdout, "Timeline %s: %d files in all were not checked, for lack of their keys.\n", t.Number, locked)
	}
	if locked == len(faults) {
		return fmt.Sprintf("timeline %s needs a key that was not given", t.Number)
	}
	return fmt.Sprintf("timeline %s has files that cannot be used", t.Number)
}
