// Seed runs one fault plan in simulated time. "make simulate" builds and runs it: see
// package simulator.
package main

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/pprof"
	"time"

	"github.com/rungkv/rung/conformance/internal/engines"
	"github.com/rungkv/rung/conformance/internal/faults"
	"github.com/rungkv/rung/conformance/internal/simulator"
	"github.com/rungkv/rung/conformance/internal/simulator/scheduler"
	"github.com/rungkv/rung/conformance/internal/simulator/system"
	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/internal/load"
	"github.com/rungkv/rung/modules/server"
)

// start is when every run begins. A bubble's own start, in 2000, is older than any real cluster.
var start = time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC)

func main() {
	var plan faults.Plan
	text, err := io.ReadAll(os.Stdin)
	if err == nil {
		err = errors.Join(json.Unmarshal(text, &plan), refuseInotify())
	}
	if err == nil {
		err = scheduler.Run(plan.Seed, func() { exit(simulate(plan)) })
	}
	exit(err)
}

func exit(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "seed:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

// simulate prints the plan's result. It fails only if it cannot.
func simulate(plan faults.Plan) error {
	time.Sleep(time.Until(start))
	log, err := os.Create(simulator.PlanLog)
	if err != nil {
		return err
	}
	var result simulator.Result
	digest := sha256.New()
	machines := system.New(plan.Seed, server.Engines{Backends: engines.Backends(), Consensus: engines.ConsensusModules()}, digest)
	world := faults.World{
		Dir: ".", System: machines, Builds: faults.Builds{Current: releases{}, Seed: plan.Seed},
		Logf: func(format string, args ...any) {
			line := fmt.Sprintf(format, args...)
			machines.Note("", simulator.Planned, line)
			_, _ = fmt.Fprintln(log, time.Now().UTC().Format("15:04:05.000000"), line) // the events have it too
		},
		Saw: func(history *load.History) {
			result.Operations += len(history.Operations)
			_ = json.NewEncoder(digest).Encode(history) // it is plain data, and a hash takes every write
		},
	}
	failure := faults.Run(context.Background(), world, plan)
	result.Digest, result.Simulated, result.Events = hex.EncodeToString(digest.Sum(nil)[:12]), time.Since(start), machines.Events()
	if failure != nil {
		result.Failure = failure.Error()
		world.Logf("failed: %v", failure)
		err = saveStacks()
	}
	return errors.Join(err, log.Close(), json.NewEncoder(os.Stdout).Encode(result))
}

// saveStacks shows where each process was when it was killed, as the end of a plan kills all.
func saveStacks() error {
	file, err := os.Create(simulator.Stacks)
	if err != nil {
		return err
	}
	return errors.Join(pprof.Lookup("goroutine").WriteTo(file, 1), file.Close())
}

// releases names each release's binary as the simulated system expects.
type releases struct{}

func (releases) Release(r cluster.Release) (cluster.Binary, error) { return cluster.Binary(r), nil }
