package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// engine is a module whose one test calls for a verdict.
type engine struct {
	// test is the test's directory, and workspace the value of GOWORK there.
	test, workspace string
	// faults need no spec and no symptom: whichever rule they break will do.
	faults []defect
}

var engines = []engine{
	{"conformance/example", "off", slices.Concat(backendFaults, reportedFaults, subtleFaults)},
	{"conformance/planted/consensus", "", consensusFaults},
}

var brokenRule = regexp.MustCompile(`Broken rule \(.*\): (.*(?:\n\s*Rule: .*)?)`)

// judgeEngines requires a good verdict on each engine, and a bad one with each fault.
// With names, it tries only those faults.
func judgeEngines(ctx context.Context, dir string, names []string) error {
	root, err := os.Getwd()
	if err != nil {
		return err
	}
	tried, caught := 0, 0
	for _, e := range engines {
		chosen := slices.DeleteFunc(slices.Clone(e.faults), func(d defect) bool { return len(names) > 0 && !slices.Contains(names, d.name) })
		if len(chosen) == 0 {
			continue
		}
		verdict, err := e.build(ctx, root, dir)
		if err != nil {
			return err
		}
		if len(names) == 0 {
			table, err := verdict("")
			if fmt.Print(table); err != nil {
				return fmt.Errorf("%s fails with no fault on: %w", e.test, err)
			}
		}
		for _, d := range chosen {
			tried++
			output, err := verdict(d.name)
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			if rule := brokenRule.FindStringSubmatch(output); err != nil && rule != nil {
				caught++
				fmt.Printf("caught  %s\n        by %s\n", d.name, rule[1])
			} else {
				fmt.Printf("FAIL    %s\n%s", d.name, output)
			}
		}
	}
	fmt.Printf("%d of %d planted faults were caught.\n", caught, tried)
	if caught < tried || tried < len(names) {
		return errors.New("not every fault exists and was caught")
	}
	return nil
}

// build returns a function that runs the engine's test with one fault on.
func (e engine) build(ctx context.Context, root, dir string) (func(fault string) (string, error), error) {
	files, err := patched(root, e.faults)
	if err != nil {
		return nil, err
	}
	overlay, err := writeOverlay(dir, files)
	if err != nil {
		return nil, err
	}
	run := func(fault string, args ...string) (string, error) {
		cmd := exec.CommandContext(ctx, args[0], args[1:]...)
		cmd.Dir = filepath.Join(root, e.test)
		// The verdict builds its servers with the same overlay.
		cmd.Env = append(os.Environ(), "GOWORK="+e.workspace, "GOFLAGS="+strings.TrimSpace(os.Getenv("GOFLAGS")+" -overlay="+overlay), variable+"="+fault)
		output, err := cmd.CombinedOutput()
		return string(output), err
	}
	test := filepath.Join(dir, "verdict.test")
	if output, err := run("", "go", "test", "-c", "-vet=off", "-o", test); err != nil {
		return nil, fmt.Errorf("building %s: %w\n%s", e.test, err, output)
	}
	return func(fault string) (string, error) {
		return run(fault, test, "-test.run=^TestRung$", "-ginkgo.fail-fast")
	}, nil
}
