package seeds

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rungkv/rung/conformance/internal/faults"
	"github.com/rungkv/rung/conformance/internal/simulator"
)

// The test binary stands in for the seed program. It writes its directory to the file in $MARK.
func TestMain(m *testing.M) {
	role := os.Getenv("SEED_ROLE")
	if role == "" {
		os.Exit(m.Run())
	}
	var plan faults.Plan
	dir, err := os.Getwd()
	err = errors.Join(err, json.NewDecoder(os.Stdin).Decode(&plan), os.MkdirAll("cluster/m1", 0o700),
		os.WriteFile("cluster/m1.log", []byte("a line"), 0o600), os.WriteFile("cluster/m1/db", nil, 0o600),
		os.WriteFile(os.Getenv("MARK"), []byte(dir), 0o600))
	if err != nil {
		panic(err)
	}
	switch role {
	case "pass":
		_ = json.NewEncoder(os.Stdout).Encode(simulator.Result{Digest: fmt.Sprint(plan.Seed, len(os.Environ()))})
	case "panic":
		fmt.Fprintln(os.Stderr, "some noise")
		panic("index 7 is too high")
	case "spin":
		for start := time.Now(); time.Since(start) < time.Minute; {
		}
	case "grow":
		memory := []byte(strings.Repeat("x", 128<<20))
		time.Sleep(time.Minute)
		runtime.KeepAlive(memory)
	case "hang":
		time.Sleep(time.Minute)
	}
	os.Exit(0)
}

// standIn returns a program with a role, and a function that gives the directory of its run.
func standIn(t *testing.T, role string, limits Limits) (Program, func() string) {
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	mark := filepath.Join(t.TempDir(), "mark")
	dir := func() string { text, _ := os.ReadFile(mark); return string(text) }
	t.Cleanup(func() {
		if _, err := os.Stat(dir()); !errors.Is(err, syscall.ENOENT) {
			t.Errorf("the run left %s: %v", dir(), err)
		}
	})
	return Program{Path: self, Env: []string{"SEED_ROLE=" + role, "MARK=" + mark}, Limits: limits}, dir
}

func TestARunGetsItsPlanAndNoOtherEnvironmentAndLeavesOnlyLogs(t *testing.T) {
	program, _ := standIn(t, "pass", Limits{})
	logs := filepath.Join(t.TempDir(), "logs")
	o, err := program.RunLogged(t.Context(), faults.Plan{Seed: 17}, logs)
	if want := fmt.Sprint(17, len(simulator.Environment())+len(program.Env)); err != nil || o.Failed() || o.Digest != want {
		t.Fatalf("got %+v and %v, want the digest %q", o, err, want)
	}
	if left, _ := filepath.Glob(filepath.Join(logs, "cluster", "*")); len(left) != 1 || filepath.Base(left[0]) != "m1.log" {
		t.Errorf("the logs hold %q", left)
	}
}

func TestAProgramThatDoesNotEndWellIsAFailure(t *testing.T) {
	const never = time.Hour
	for role, c := range map[string]struct {
		limits         Limits
		opening, stack string
	}{
		"panic":  {Limits{}, "panic: index 7", "goroutine"},
		"silent": {Limits{}, "the seed program left no result", ""},
		"spin":   {Limits{CPU: 500 * time.Millisecond, Idle: never, Memory: 1 << 30}, "the seed program spins", "goroutine"},
		"hang":   {Limits{CPU: never, Idle: time.Second, Memory: 1 << 30}, "the seed program hangs", "goroutine"},
		"grow":   {Limits{CPU: never, Idle: never, Memory: 120 << 20}, "the seed program took over 120 MiB", "goroutine"},
	} {
		t.Run(role, func(t *testing.T) {
			if _, _, err := usage(os.Getpid()); err != nil && c.limits != (Limits{}) {
				t.Skip("this limit needs /proc")
			}
			t.Parallel()
			program, _ := standIn(t, role, c.limits)
			o, err := program.Run(t.Context(), faults.Plan{})
			if err != nil || !strings.HasPrefix(o.Failure, c.opening) || !strings.Contains(o.Failure, c.stack) {
				t.Errorf("got the error %v and the failure %.500q", err, o.Failure)
			}
		})
	}
}

func TestAnInterruptedRunIsNoFailure(t *testing.T) {
	program, dir := standIn(t, "hang", Limits{})
	ctx, interrupt := context.WithCancel(t.Context())
	go func() {
		for dir() == "" && ctx.Err() == nil {
			time.Sleep(10 * time.Millisecond)
		}
		interrupt()
	}()
	if o, err := program.Run(ctx, faults.Plan{}); !errors.Is(err, context.Canceled) || o.Failed() {
		t.Errorf("got %v and the failure %q", err, o.Failure)
	}
}
