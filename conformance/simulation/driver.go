package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"time"

	"github.com/rungkv/rung/conformance/internal/faults"
	"github.com/rungkv/rung/conformance/internal/seeds"
)

// driver has a seed program, and the places for what comes of it.
type driver struct {
	run       seeds.Runner
	runLogged func(ctx context.Context, plan faults.Plan, logs string) (seeds.Outcome, error)
	// replays says that a plan takes the same course each time.
	replays bool
	reports string
	out     io.Writer
}

func (d driver) printf(format string, args ...any) { _, _ = fmt.Fprintf(d.out, format, args...) }

// nameOf names the files of a plan.
func nameOf(p faults.Plan) string { return fmt.Sprintf("%d-%s-%s", p.Seed, p.Backend, p.Consensus) }

// planLogs returns the directory for the logs of the plan in a file.
func (d driver) planLogs(file string) string {
	return filepath.Join(d.reports, "plan-"+strings.TrimSuffix(filepath.Base(file), ".json"))
}

// replay runs one plan with logs.
func (d driver) replay(ctx context.Context, plan faults.Plan, logs string) error {
	d.printf("%s\n", plan)
	o, err := d.runLogged(ctx, plan, logs)
	if err != nil {
		return err
	}
	if o.Failed() {
		d.printf("\n%s\n", cause(o))
	}
	d.printf("\n%v simulated in %v of CPU, %d operations, digest %s\nThe logs are in %s\n",
		o.Simulated.Round(time.Millisecond), o.CPU.Round(time.Millisecond), o.Operations, o.Digest, logs)
	if o.Failed() {
		return errors.New("the plan failed")
	}
	d.printf("The plan passed.\n")
	return nil
}

// causeLines is how much of a failure is printed. The logs have all of it.
const causeLines = 25

func cause(o seeds.Outcome) string {
	lines := strings.Split(strings.TrimSpace(o.Failure), "\n")
	if more := len(lines) - causeLines; more > 0 {
		lines = append(lines[:causeLines], fmt.Sprintf("(%d more lines are in failure.txt, beside the logs)", more))
	}
	return strings.Join(lines, "\n")
}
