package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// overloads are the cases of "make bench-strain". Each has a file of its own.
var overloads = []overload{
	largePuts,
	leasesBesideDelete,
	amplifiedTxns,
	movedWatchers,
	watchersBesideDeletes,
	stalledStreams,
	slowBackups,
	leasesOverQuota,
	oldRevision,
	deletedRange,
	longPrefix,
	largeRestart,
}

// overload is a load past what a server can do comfortably. Like a trial it
// gets a fresh cluster in every round, but a server that fails is a result.
type overload struct {
	name    string
	members int
	// flags are given to every member, after the benchmark's own.
	flags []string
	// oneSize says that the case has no watchers, leases or keys to multiply.
	oneSize bool
	// targets are what Rung must reach, besides finishing with no failure.
	targets []target
	// run prepares the cluster, and calls [strain.measure] once.
	run func(context.Context, *strain) error
}

// The figures that every overload reports.
const (
	unfinished    = "runs stopped or broken off"
	failures      = "failures"
	elapsed       = "time, s"
	processorTime = "processor time, s"
	peakMemory    = "peak memory, MiB"
)

// preparationCaps is how many times the cap on the measured part a whole run may take.
const preparationCaps = 5

// strain is one run of an overload on one system.
type strain struct {
	*rig
	overload overload
	// size multiplies the case's watchers, leases or keys.
	size    int
	monitor *monitor
	failed  atomic.Int64
}

// title names the case at a size, in the results.
func (o overload) title(size int) string {
	if size == 1 {
		return o.name
	}
	return fmt.Sprintf("%s ×%d", o.name, size)
}

// figure names one of the case's rows in the results.
func (o overload) figure(size int, name string) figure {
	f := figure{o.title(size) + ": " + name, median}
	if name == unfinished || name == failures {
		f.summary = total
	}
	return f
}

// record adds a figure of this run. Its name ends with its unit.
func (s *strain) record(name string, value float64) {
	f := s.overload.figure(s.size, name)
	s.recordAs(f.summary, f.name, value)
}

// count notes a failed request or a wrong answer, if err is one, and lets the
// run go on. It is safe for concurrent use.
func (s *strain) count(err error) {
	if err != nil && s.failed.Add(1) == 1 {
		fmt.Fprintln(os.Stderr, "  first failure:", err)
	}
}

func (s *strain) timeCap() time.Duration { return s.options.timeCap * time.Duration(s.size) }

// measure runs work under the cap on time. It records how long that took, the
// processor time of all members, and the peak memory of the largest.
func (s *strain) measure(ctx context.Context, work func(context.Context) error) error {
	defer s.monitor.stopAfter(s.timeCap())()
	var profile errgroup.Group
	profile.Go(func() error { return s.profile(ctx, s.overload.name, len(s.Members())-1, s.options.length) })
	before := s.monitor.sample()
	began := time.Now()
	if err := errors.Join(work(ctx), ctx.Err()); err != nil {
		return err
	}
	took, after := time.Since(began), s.monitor.sample()
	s.record(elapsed, took.Seconds())
	s.record(processorTime, (after.processor - before.processor).Seconds())
	s.record(peakMemory, after.peakMiB)
	return profile.Wait()
}

// runOverload returns why the run did not finish, if it did not.
func runOverload(ctx context.Context, o overload, size int, sys system, opts options, results *table) error {
	s := &strain{overload: o, size: size}
	var stopped error
	err := runTrial(ctx, trial{name: o.name, members: o.members, flags: o.flags, run: func(ctx context.Context, r *rig) error {
		s.rig = r
		ctx, s.monitor = startMonitor(ctx, r.Cluster, opts.memoryCapMiB)
		defer func() { stopped = s.monitor.close() }()
		defer s.monitor.stopAfter(preparationCaps * s.timeCap())()
		return o.run(ctx, s)
	}}, sys, opts, results)
	if stopped != nil {
		err = stopped // the case's own error only follows from it
	}
	broken := 0.0
	if err != nil {
		broken = 1
	}
	results.add(o.figure(size, failures), sys.name, float64(s.failed.Load()))
	results.add(o.figure(size, unfinished), sys.name, broken)
	return err
}

// runOverloads prints the figures and then the verdicts, and fails if Rung has
// missed a target.
func runOverloads(ctx context.Context, opts options) error {
	results, report := new(table), new(verdicts)
	for _, size := range opts.sizes {
		for _, o := range opts.overloads {
			if size > 1 && o.oneSize {
				continue
			}
			for round, s := range opts.runs() {
				if ctx.Err() != nil {
					results.print(os.Stdout)
					return ctx.Err()
				}
				fmt.Fprintf(os.Stderr, "%s, round %d, %s\n", o.title(size), round, s.name)
				if err := runOverload(ctx, o, size, s, opts, results); err != nil {
					fmt.Fprintln(os.Stderr, " ", err)
					report.note(fmt.Sprintf("%s, round %d, %s", o.title(size), round, s.name), err)
				}
			}
			report.judge(o, size, results)
		}
	}
	results.print(os.Stdout)
	return report.print(os.Stdout)
}
