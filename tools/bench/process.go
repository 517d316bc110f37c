package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
)

// clockTick is the unit of the times in /proc.
const clockTick = 10 * time.Millisecond

var anonymousMemory = regexp.MustCompile(`RssAnon:\s+(\d+) kB`)

// serverCPU returns the processor time that the running members have used.
func (r *rig) serverCPU() (used time.Duration, err error) {
	for _, m := range r.Running() {
		member, err := processCPU(m.PID())
		if err != nil {
			return 0, err
		}
		used += member
	}
	return used, nil
}

func processCPU(pid int) (used time.Duration, err error) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return 0, err
	}
	// User and system time are the 12th and 13th fields after the name.
	_, fields, _ := strings.Cut(string(stat), ") ")
	for _, field := range strings.Fields(fields)[11:13] {
		ticks, err := strconv.Atoi(field)
		if err != nil {
			return 0, err
		}
		used += time.Duration(ticks) * clockTick
	}
	return used, nil
}

// anonymousMiB returns a process's resident memory that no file backs.
func anonymousMiB(pid int) (float64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	found := anonymousMemory.FindSubmatch(status)
	if found == nil {
		return 0, fmt.Errorf("no memory figure for process %d: %w", pid, err)
	}
	kib, err := strconv.ParseFloat(string(found[1]), 64)
	return kib / 1024, err
}

// profiled runs work, and saves each member's CPU profile of its start, if asked to.
func (r *rig) profiled(ctx context.Context, phase string, work func() error) error {
	var profiles errgroup.Group
	for member := range r.Members() {
		profiles.Go(func() error { return r.profile(ctx, phase, member) })
	}
	return errors.Join(work(), profiles.Wait())
}

// profile saves a member's CPU profile of the next timed phase, if asked to.
func (r *rig) profile(ctx context.Context, phase string, member int) error {
	if r.options.profiles == "" {
		return nil
	}
	m := r.Members()[member]
	_, body, err := m.Get(ctx, fmt.Sprintf("/debug/pprof/profile?seconds=%.0f", r.options.length.Seconds()))
	if err != nil {
		return err
	}
	name := strings.Join([]string{r.system.name, strings.ReplaceAll(phase, " ", "_"), m.String()}, "-")
	return os.WriteFile(filepath.Join(r.options.profiles, name+".prof"), []byte(body), 0o644)
}
