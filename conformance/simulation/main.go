// Command simulation runs seeds in the simulator. It is the program behind the
// targets in targets.mk, which docs/faults.md describes. Run it from the repository's root.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/rungkv/rung/conformance/internal/seeds"
	"github.com/rungkv/rung/conformance/internal/simulator"
)

const (
	defaultSeeds = 200
	// freshSeeds bounds the start of a run, so that its seeds are easy to type.
	freshSeeds = 1_000_000_000_000
)

func main() {
	ctx, restore := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	err := run(ctx, os.Args[1:])
	restore()
	if err != nil {
		fmt.Fprintln(os.Stderr, "simulation:", err)
		os.Exit(1)
	}
}

// options are the variables of make. Those that it was not given are zero.
type options struct {
	command     string
	engines     seeds.Engines
	seed        *uint64
	count       int
	plan, fault string
	steer       bool
}

func parse(args []string) (o options, err error) {
	flags := flag.NewFlagSet("simulation", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.StringVar(&o.engines.Backend, "backend", "", "")
	flags.StringVar(&o.engines.Consensus, "consensus", "", "")
	flags.StringVar(&o.plan, "plan", "", "")
	flags.StringVar(&o.fault, "fault", "", "")
	seed, count, steer := flags.String("seed", "", ""), flags.String("count", "", ""), flags.String("steer", "", "")
	if err := flags.Parse(args); err != nil || flags.NArg() != 1 {
		return o, errors.Join(err, errors.New(`run it through make; "make help" lists the targets`))
	}
	o.command = flags.Arg(0)
	if o.seed, err = seeds.ParseSeed(*seed); err != nil {
		return o, err
	}
	if o.count, err = seeds.ParseCount(map[bool]string{true: "TIMES", false: "SEEDS"}[o.command == "repeat"], *count); err != nil {
		return o, err
	}
	if o.command == "repeat" && o.count == 1 {
		return o, errors.New("TIMES is 1, which leaves nothing to compare")
	}
	if o.steer, err = strconv.ParseBool(cmp.Or(*steer, "true")); err != nil {
		return o, fmt.Errorf("STEER is %q, and must be true or false", *steer)
	}
	if o.plan != "" && (o.seed != nil || o.engines != seeds.Engines{}) {
		return o, errors.New("a plan has its own seed and engines; give PLAN without SEED, BACKEND and CONSENSUS, or edit the file")
	}
	return o, o.engines.Check()
}

func run(ctx context.Context, args []string) (err error) {
	o, err := parse(args)
	if err != nil {
		return err
	}
	if o.command == "keep" {
		return keep(os.Stdout, keptPlans, o.plan, o.fault)
	}
	task, err := o.task()
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "rung-simulation-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	program, replays, err := build(ctx, dir)
	if err != nil {
		return err
	}
	if !replays {
		fmt.Println(seeds.CannotReplay)
	}
	return task(ctx, driver{run: program.Run, runLogged: program.RunLogged, replays: replays, reports: seeds.Reports(), out: os.Stdout})
}

// task returns what the options ask for. It finds bad input before anything is built.
func (o options) task() (func(context.Context, driver) error, error) {
	first := 1 + rand.Uint64N(freshSeeds)
	if o.seed != nil {
		first = *o.seed
	}
	switch {
	case o.command == "test":
		kept, err := readKept(keptPlans)
		return func(ctx context.Context, d driver) error { return d.test(ctx, o.engines, kept) }, err
	case o.command == "repeat":
		return func(ctx context.Context, d driver) error {
			return d.repeat(ctx, o.engines, first, cmp.Or(o.count, 100))
		}, nil
	case o.command != "run":
		return nil, fmt.Errorf("%q is none of the commands run, test, repeat and keep", o.command)
	case o.plan != "":
		saved, err := readPlan(o.plan)
		if o.count > 0 {
			return func(ctx context.Context, d driver) error { return d.searchPlan(ctx, saved, o.count) }, err
		}
		return func(ctx context.Context, d driver) error { return d.replay(ctx, saved.Plan, d.planLogs(o.plan)) }, err
	case o.seed != nil && o.count == 0:
		plan := o.engines.Plan(first)
		return func(ctx context.Context, d driver) error {
			return d.replay(ctx, plan, filepath.Join(d.reports, "seed-"+nameOf(plan)))
		}, nil
	}
	return func(ctx context.Context, d driver) error {
		return d.searchSeeds(ctx, o.engines, first, cmp.Or(o.count, defaultSeeds), o.steer)
	}, nil
}

// build builds into bin, where Go need not link again what has not changed. It returns a
// copy in dir, which a later build cannot change under a long run.
func build(ctx context.Context, dir string) (program seeds.Program, replays bool, err error) {
	root, err := os.Getwd()
	if err != nil {
		return program, false, err
	}
	built := filepath.Join(root, "bin", "simulation", "seed")
	if replays, err = simulator.Build(ctx, root, built, nil); err != nil {
		return program, false, err
	}
	content, err := os.ReadFile(built)
	if err != nil {
		return program, false, err
	}
	program.Path = filepath.Join(dir, "seed")
	return program, replays, os.WriteFile(program.Path, content, 0o700)
}
