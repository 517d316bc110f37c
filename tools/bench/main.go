// Bench measures Rung beside etcd. It starts each with the same flags and full
// durability, drives it through etcd's Go client, and prints medians, spread and
// ratios as Markdown. It reads /proc, so it needs Linux.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"iter"
	"math"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/rungkv/rung/internal/cluster"
)

// trial is one experiment, run on a fresh cluster in every round.
type trial struct {
	name    string
	members int
	// release is what the cluster starts on.
	release cluster.Release
	secure  bool
	flags   []string
	// rungOnly marks a trial of something that etcd lacks.
	rungOnly bool
	// fromEtcd starts the cluster on etcd, and leaves the system to the trial.
	fromEtcd bool
	// swap, if not nil, puts a system of Rung on that cluster before the workloads.
	swap func(context.Context, *rig) error
	// A trial has workloads, which all systems get in turns, or else run, which has the
	// machine to itself.
	workloads []workload
	run       func(context.Context, *rig) error
}

var trials = []trial{
	{name: "put", members: 3, workloads: []workload{puts}},
	{name: "update", members: 3, workloads: []workload{updates}},
	{name: "create", members: 3, workloads: []workload{newKeys}},
	{name: "large", members: 3, workloads: []workload{largeValues}},
	{name: "latency", members: 3, workloads: []workload{lonePuts, fewPuts(4), fewPuts(16)}},
	{name: "read", members: 3, workloads: []workload{gets, firstPages, gatewayGets, replays, renewals, oldPages(3)}},
	{name: "wide", members: 3, workloads: []workload{wideGets}},
	{name: "watchers", members: 3, workloads: []workload{watchedPuts}},
	{name: "leases", members: 3, workloads: []workload{leasedPuts}},
	{name: "calls", members: 3, workloads: otherCalls},
	{name: "secure-calls", members: 3, secure: true, workloads: slices.Concat([]workload{gets, firstPages, gatewayGets, renewals}, otherCalls, authCalls, []workload{puts})},
	{name: "million", members: 1, run: largeStore(1_000_000)},
	{name: "scattered", members: 1, run: scatteredLoad},
	{name: "chores", members: 3, run: chores},
	{name: "disk", members: 1, run: diskUse},
	{name: "migration", members: 1, run: largeDowngrade},
	{name: "ten-million", members: 1, run: largeStore(10_000_000)},
	{name: "roll", members: 3, release: "3.6", run: roundTrip},
	{name: "secure-roll", members: 3, release: "3.6", secure: true, run: roundTrip},
	{name: "no-pause", members: 3, run: longestWait("Restarts with no pause", restartWithoutPause)},
	{name: "sockets", members: 3, rungOnly: true, run: withHeldSockets(longestWait("Restarts with no pause, with socket activation", restartWithoutPause))},
	{name: "rollout", members: 3, release: "3.7.0", rungOnly: true, run: longestWait("rungctl rollout --pause=0s", rollOutWithoutPause)},
	{name: "move-10MB", members: 3, rungOnly: true, fromEtcd: true, run: overAndBack("10 MB", 10)},
	{name: "move-1GB", members: 3, rungOnly: true, fromEtcd: true, run: overAndBack("1 GB", 1000)},
	{name: "move-delete", members: 3, rungOnly: true, fromEtcd: true, run: deleteWhileFollowing},
	{name: "in-place-swapping", members: 3, fromEtcd: true, swap: swapWithoutCopy, workloads: passedThrough("with no copy")},
	{name: "in-place-following", members: 3, fromEtcd: true, swap: swapAndFollow, workloads: passedThrough("while following")},
	{name: "in-place-steps", members: 3, rungOnly: true, fromEtcd: true, run: stepsInPlace},
	{name: "undo", members: 3, rungOnly: true, run: undoBesideLoad},
	{name: "tenth-size", members: 3, rungOnly: true, flags: []string{noQuotaFlag}, run: atSize(0.1)},
	{name: "full-size", members: 3, rungOnly: true, flags: []string{noQuotaFlag}, run: atSize(1)},
	{name: "backup-loss", members: 3, rungOnly: true, run: withStore((*backupTrial).exposure)},
	{name: "backup-crash", members: 3, rungOnly: true, run: withStore((*backupTrial).loseEveryDisk)},
	{name: "backup-put", members: 3, rungOnly: true, flags: patientFlags, run: backupCost(puts)},
	{name: "backup-update", members: 3, rungOnly: true, flags: patientFlags, run: backupCost(objectUpdates)},
	{name: "backup-idle", members: 3, rungOnly: true, run: withStore((*backupTrial).idleUploads)},
	{name: "backup-restore", members: 1, rungOnly: true, flags: []string{noQuotaFlag}, run: withStore((*backupTrial).restoreRace)},
	{name: "backup-memory", members: 1, rungOnly: true, flags: []string{noQuotaFlag}, run: withStore((*backupTrial).backupMemory)},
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
	gib           float64
	deletedKeys   int
	workloads     *regexp.Regexp
	chart         string
	profiles      string
	rungctl       string
	etcd          cluster.Binaries

	// These shape the trials of the continuous backup. minio is the program's path.
	store, minio         string
	backupGB             float64
	snapshots, revisions int
	idle                 time.Duration

	// overloads, if there are any, run in place of the trials, at each size.
	overloads    []overload
	sizes        []int
	memoryCapMiB float64
	timeCap      time.Duration
}

func main() {
	// The clients share the processors with the servers, whichever they are.
	debug.SetGCPercent(800)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	opts, err := parseOptions()
	switch {
	case err != nil:
	case len(opts.overloads) > 0:
		err = runOverloads(ctx, opts)
	default:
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
	trialNames := flag.String("trials", "put,update,create,large,latency,read,wide,million,scattered", "the trials to run")
	everySystem := "etcd"
	for _, backend := range slices.Backward(cluster.Backends()) {
		for _, module := range cluster.ConsensusModules() {
			everySystem += "," + backend + "+" + module
		}
	}
	systemNames := flag.String("systems", everySystem, "etcd, or BACKEND+CONSENSUS; either may end in @DIRECTORY, for other binaries")
	workloads := flag.String("workloads", "", "a regular expression for the names of the trials' workloads to run")
	flag.StringVar(&opts.chart, "chart", "", "an SVG file in which to draw the first combination's work for each core")
	rung := flag.String("rung", "bin/releases", "the directory of 3.x/rung")
	etcd := flag.String("etcd", "bin/control", "the directory of 3.x/etcd")
	flag.StringVar(&opts.rungctl, "rungctl", "bin/rungctl", "the path of rungctl")
	flag.IntVar(&opts.rounds, "rounds", 3, "how often each system runs each trial")
	flag.IntVar(&opts.controlRounds, "etcd-rounds", math.MaxInt, "leave etcd out after this many rounds")
	flag.DurationVar(&opts.length, "length", 4*time.Second, "the length of a timed phase, or of all the turns that a system gets")
	flag.Float64Var(&opts.gib, "gib", 12, "the data of the trial full-size, which needs four times that much disk")
	flag.IntVar(&opts.deletedKeys, "deleted-keys", 1_000_000, "the keys that the trial move-delete deletes with one request")
	flag.StringVar(&opts.store, "store", inDirectory, "where the trials backup-* upload: directory, or minio, which they start from $RUNG_MINIO")
	flag.IntVar(&opts.snapshots, "snapshots", 1, "backup-loss, backup-put and backup-update go on after -length until so many further snapshots are uploaded")
	flag.DurationVar(&opts.idle, "idle", 5*time.Minute, "the length of backup-idle")
	flag.Float64Var(&opts.backupGB, "backup-gb", 1, "the data of backup-restore and backup-memory")
	flag.IntVar(&opts.revisions, "revisions", 1_000_000, "the puts that follow the snapshot in backup-restore")
	flag.StringVar(&opts.profiles, "profiles", "", "a directory for CPU profiles of the timed phases, which slow them")
	overloadNames := flag.String("overloads", "", `the overloads to run in place of the trials, or "all"`)
	sizes := flag.String("sizes", "1,10", "what multiplies an overload's watchers, leases or keys")
	flag.Float64Var(&opts.memoryCapMiB, "memory-cap", 3000, "the MiB of anonymous memory past which an overloaded member is stopped")
	flag.DurationVar(&opts.timeCap, "time-cap", time.Minute, "the time after which an overload of size 1 is stopped")
	flag.Parse()
	opts.etcd = cluster.Binaries(*etcd)

	if err := opts.checkBackup(); err != nil {
		return opts, err
	}
	if err := opts.selectOverloads(*overloadNames, *sizes); err != nil {
		return opts, err
	}
	for name := range strings.SplitSeq(*trialNames, ",") {
		i := slices.IndexFunc(trials, func(t trial) bool { return t.name == name })
		if i < 0 {
			return opts, fmt.Errorf("there is no trial %q", name)
		}
		opts.trials = append(opts.trials, trials[i])
	}
	for name := range strings.SplitSeq(*systemNames, ",") {
		kind, dir, placed := strings.Cut(name, "@")
		backend, consensus, isRung := strings.Cut(kind, "+")
		switch {
		case placed && dir == "":
			return opts, fmt.Errorf("the system %q lacks its directory", name)
		case isRung:
			opts.systems = append(opts.systems, system{name, cluster.Binaries(cmp.Or(dir, *rung)), backend, consensus})
		case kind == control:
			opts.systems = append(opts.systems, system{name: name, binaries: cluster.Binaries(cmp.Or(dir, *etcd))})
		default:
			return opts, fmt.Errorf("there is no system %q; there are %s", name, everySystem)
		}
	}
	var err error
	if opts.workloads, err = regexp.Compile(*workloads); err != nil {
		return opts, fmt.Errorf("-workloads: %w", err)
	}
	if err := opts.checkWorkloads(); err != nil {
		return opts, err
	}
	if opts.rounds < 1 || opts.deletedKeys < 1 || opts.length < time.Second || !(opts.gib > 0) {
		return opts, errors.New("-rounds and -deleted-keys must be at least 1, -length at least 1s, and -gib above 0")
	}
	return opts, nil
}

func (opts *options) checkBackup() error {
	switch opts.minio = os.Getenv("RUNG_MINIO"); {
	case opts.store != inDirectory && opts.store != inMinIO:
		return fmt.Errorf("-store is %s or %s, not %q", inDirectory, inMinIO, opts.store)
	case opts.store == inMinIO && !filepath.IsAbs(opts.minio):
		return errors.New("-store=minio needs the absolute path of MinIO in RUNG_MINIO, which `make bench-backup STORE=minio` sets")
	case opts.snapshots < 0 || opts.revisions < 0 || opts.idle <= 0 || !(opts.backupGB > 0):
		return errors.New("-snapshots and -revisions must be at least 0, and -idle and -backup-gb above 0")
	}
	return nil
}

// checkWorkloads refuses a selection that would measure or draw nothing.
func (opts *options) checkWorkloads() error {
	var names []string
	for _, t := range opts.trials {
		for _, w := range t.workloads {
			names = append(names, w.name)
		}
	}
	isControl := func(s system) bool { return s.name == control }
	switch selected := slices.ContainsFunc(names, opts.workloads.MatchString); {
	case !selected && opts.workloads.String() != "":
		return fmt.Errorf("-workloads %q matches none of the trials' workloads, which are %q", opts.workloads, names)
	case opts.chart != "" && (!selected || len(opts.systems) < 2 || !slices.ContainsFunc(opts.systems, isControl)):
		return errors.New("-chart needs a trial with workloads, etcd, and another system")
	}
	return nil
}

func (opts *options) selectOverloads(names, sizes string) error {
	for size := range strings.SplitSeq(sizes, ",") {
		n, err := strconv.Atoi(size)
		if err != nil || n < 1 {
			return fmt.Errorf("a size is a whole number from 1 up, not %q", size)
		}
		opts.sizes = append(opts.sizes, n)
	}
	if names == "all" {
		opts.overloads = overloads
		return nil
	}
	for name := range strings.FieldsFuncSeq(names, func(r rune) bool { return r == ',' }) {
		i := slices.IndexFunc(overloads, func(o overload) bool { return o.name == name })
		if i < 0 {
			return fmt.Errorf("there is no overload %q", name)
		}
		opts.overloads = append(opts.overloads, overloads[i])
	}
	return nil
}

// inRound returns the systems that take part in a round.
func (opts *options) inRound(round int) []system {
	return slices.DeleteFunc(slices.Clone(opts.systems), func(s system) bool { return s.name == control && round > opts.controlRounds })
}

// runs yields each round's number with each system. It alternates the systems,
// so that a drift in the machine's speed falls on all of them.
func (opts *options) runs() iter.Seq2[int, system] {
	return func(yield func(int, system) bool) {
		for round := 1; round <= opts.rounds; round++ {
			for _, s := range opts.inRound(round) {
				if !yield(round, s) {
					return
				}
			}
		}
	}
}

// run prints what it has even if a trial fails.
func run(ctx context.Context, opts options) error {
	results := new(table)
	defer results.print(os.Stdout)
	for _, t := range opts.trials {
		if err := t.runRounds(ctx, opts, results); err != nil {
			return err
		}
	}
	if opts.chart == "" {
		return nil
	}
	return drawChart(opts.chart, results)
}

func (t trial) runRounds(ctx context.Context, opts options, results *table) error {
	if t.workloads != nil {
		for round := 1; round <= opts.rounds; round++ {
			fmt.Fprintf(os.Stderr, "%s, round %d\n", t.name, round)
			if err := runInTurns(ctx, t, opts.inRound(round), opts, results); err != nil {
				return err
			}
		}
		return nil
	}
	for round, s := range opts.runs() {
		if t.rungOnly && s.name == control {
			continue
		}
		fmt.Fprintf(os.Stderr, "%s, round %d, %s\n", t.name, round, s.name)
		if err := runTrial(ctx, t, s, opts, results); err != nil {
			return fmt.Errorf("%s on %s: %w", t.name, s.name, err)
		}
	}
	return nil
}
