// Bench measures Rung beside etcd. It starts each in turn with the same flags
// and full durability, drives it through etcd's Go client, and prints medians,
// spread and ratios as Markdown. It reads /proc, so it needs Linux.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math"
	"os"
	"os/signal"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/rungkv/rung/conformance/cluster"
)

// trial is one experiment, run on a fresh cluster in every round.
type trial struct {
	name    string
	members int
	// release is what the cluster starts on.
	release cluster.Release
	secure  bool
	run     func(context.Context, *rig) error
}

var trials = []trial{
	{name: "put", members: 3, run: puts},
	{name: "update", members: 3, run: updates},
	{name: "read", members: 3, run: reads},
	{name: "latency", members: 3, run: lonePuts},
	{name: "million", members: 1, run: largeStore(1_000_000)},
	{name: "watchers", members: 3, run: watchedPuts},
	{name: "leases", members: 3, run: leasedPuts},
	{name: "chores", members: 3, run: chores},
	{name: "disk", members: 1, run: diskUse},
	{name: "migration", members: 1, run: largeDowngrade},
	{name: "ten-million", members: 1, run: largeStore(10_000_000)},
	{name: "roll", members: 3, release: "3.6", run: roundTrip},
	{name: "secure-roll", members: 3, release: "3.6", secure: true, run: roundTrip},
}

// system is etcd, or one of Rung's combinations.
type system struct {
	name               string
	binaries           cluster.Binaries
	backend, consensus string
}

type options struct {
	trials  []trial
	systems []system
	rounds  int
	// controlRounds is how many of the rounds etcd takes part in.
	controlRounds int
	length        time.Duration
	profiles      string
}

func main() {
	// The clients share the processors with the servers, whichever they are.
	debug.SetGCPercent(800)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	opts, err := parseOptions()
	if err == nil {
		err = run(ctx, opts)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func parseOptions() (options, error) {
	var opts options
	trialNames := flag.String("trials", "put,update,read,latency,million", "the trials to run")
	systemNames := flag.String("systems", "etcd,pebble+etcdraft,pebble+hashiraft,bbolt+etcdraft,bbolt+hashiraft", "etcd, or BACKEND+CONSENSUS")
	rung := flag.String("rung", "bin/releases", "the directory of 3.x/rung")
	etcd := flag.String("etcd", "bin/control", "the directory of 3.x/etcd")
	flag.IntVar(&opts.rounds, "rounds", 3, "how often each system runs each trial")
	flag.IntVar(&opts.controlRounds, "etcd-rounds", math.MaxInt, "leave etcd out after this many rounds")
	flag.DurationVar(&opts.length, "length", 4*time.Second, "the length of a timed phase")
	flag.StringVar(&opts.profiles, "profiles", "", "a directory for CPU profiles of the timed phases, which slow them")
	flag.Parse()

	for name := range strings.SplitSeq(*trialNames, ",") {
		i := slices.IndexFunc(trials, func(t trial) bool { return t.name == name })
		if i < 0 {
			return opts, fmt.Errorf("there is no trial %q", name)
		}
		opts.trials = append(opts.trials, trials[i])
	}
	for name := range strings.SplitSeq(*systemNames, ",") {
		backend, consensus, isRung := strings.Cut(name, "+")
		switch {
		case isRung:
			opts.systems = append(opts.systems, system{name, cluster.Binaries(*rung), backend, consensus})
		case name == control:
			opts.systems = append(opts.systems, system{name: name, binaries: cluster.Binaries(*etcd)})
		default:
			return opts, fmt.Errorf("there is no system %q", name)
		}
	}
	if opts.rounds < 1 || opts.length < time.Second {
		return opts, errors.New("-rounds must be at least 1, and -length at least 1s")
	}
	return opts, nil
}

// run alternates the systems, so that a drift in the machine's speed falls on
// all of them. It prints what it has even if a trial fails.
func run(ctx context.Context, opts options) error {
	results := new(table)
	defer results.print(os.Stdout)
	for _, t := range opts.trials {
		for round := range opts.rounds {
			for _, s := range opts.systems {
				if s.name == control && round >= opts.controlRounds {
					continue
				}
				fmt.Fprintf(os.Stderr, "%s, round %d, %s\n", t.name, round+1, s.name)
				if err := runTrial(ctx, t, s, opts, results); err != nil {
					return fmt.Errorf("%s on %s: %w", t.name, s.name, err)
				}
			}
		}
	}
	return nil
}
