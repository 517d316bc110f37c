// Package seeds runs plans in the simulator, each in a process of its own. It
// chooses seeds, tells failures apart, and shrinks a plan that fails.
package seeds

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/rungkv/rung/conformance/internal/faults"
	"github.com/rungkv/rung/conformance/internal/simulator"
)

// Outcome is what came of a plan.
type Outcome struct {
	simulator.Result
	Plan faults.Plan
	CPU  time.Duration
}

// Failed reports whether the plan broke a promise, or its process did not end well.
func (o Outcome) Failed() bool { return o.Failure != "" }

// Runner runs one plan. Its error says that the plan could not be tried.
type Runner func(context.Context, faults.Plan) (Outcome, error)

// Program is a seed program that [simulator.Build] has built.
type Program struct {
	// Path is absolute.
	Path string
	// Env is added to the environment.
	Env []string
	// Limits are [DefaultLimits] if they are zero.
	Limits Limits
}

// Run is a [Runner] that keeps no logs.
func (p Program) Run(ctx context.Context, plan faults.Plan) (Outcome, error) {
	return p.RunLogged(ctx, plan, "")
}

// RunLogged replaces the directory logs, unless that is empty, with the logs of a run.
func (p Program) RunLogged(ctx context.Context, plan faults.Plan, logs string) (o Outcome, err error) {
	scratch, err := makeScratch()
	if err != nil {
		return o, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(scratch)) }()
	if o, err = p.runIn(ctx, scratch, plan); err != nil || logs == "" {
		return o, err
	}
	return o, saveLogs(o, scratch, logs)
}

// runIn gives the program the same name, input and environment in every run of a plan.
func (p Program) runIn(ctx context.Context, dir string, plan faults.Plan) (o Outcome, err error) {
	input, err := writePlan(dir, plan)
	if err != nil {
		return o, err
	}
	defer func() { err = errors.Join(err, input.Close()) }()

	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, p.Path)
	cmd.Args, cmd.Dir, cmd.Env = []string{"seed"}, dir, slices.Concat(simulator.Environment(), p.Env)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = input, &stdout, &stderr
	// Ctrl-C must reach the program only through ctx, or its death would count as a failure.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		return o, err
	}
	excess, exit := p.Limits.wait(cmd)
	if ctx.Err() != nil {
		return o, context.Cause(ctx)
	}

	o.Plan, o.CPU = plan, cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime()
	unreadable := json.Unmarshal(stdout.Bytes(), &o.Result)
	switch {
	case excess != "":
		o.Failure = excess + "\n" + stderr.String()
	case !o.Failed() && (exit != nil || unreadable != nil):
		o.Failure = describeCrash(errors.Join(exit, unreadable), stderr.String())
	}
	return o, nil
}

// writePlan returns a file, since the reads of a pipe depend on real time.
func writePlan(dir string, plan faults.Plan) (*os.File, error) {
	text, err := json.Marshal(plan)
	if err != nil {
		return nil, err
	}
	path := filepath.Join(dir, "plan.json")
	if err := os.WriteFile(path, text, 0o600); err != nil {
		return nil, err
	}
	return os.Open(path)
}

// describeCrash describes a program that left no result. A panic's message comes first.
func describeCrash(cause error, stderr string) string {
	for _, opening := range []string{"\npanic: ", "\nfatal error: "} {
		if at := strings.Index("\n"+stderr, opening); at >= 0 {
			return stderr[at:]
		}
	}
	status, _, _ := strings.Cut(cause.Error(), "\n")
	return fmt.Sprintf("the seed program left no result (%s): %s", status, stderr)
}

// makeScratch makes a directory for a run's files, in memory where that is possible.
// Every name is as long as the others, which a replay needs.
func makeScratch() (dir string, err error) {
	for _, parent := range []string{"/dev/shm", os.TempDir()} {
		dir = filepath.Join(parent, fmt.Sprintf("rung-seed-%016x", rand.Uint64()))
		if err = os.Mkdir(dir, 0o700); err == nil {
			break
		}
	}
	return dir, err
}
