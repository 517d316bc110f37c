package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

var anonymousMemory = regexp.MustCompile(`RssAnon:\s+(\d+) kB`)

// serverCPU returns the processor time that the running members have used, with any etcd under them.
func (r *rig) serverCPU() (used time.Duration, err error) {
	for _, m := range r.Running() {
		for _, pid := range slices.DeleteFunc([]int{m.PID(), m.Child()}, func(pid int) bool { return pid == 0 }) {
			process, err := processCPU(pid)
			if err != nil {
				return 0, err
			}
			used += process
		}
	}
	return used, nil
}

// processCPU reads a process's own clock, which unlike /proc counts nanoseconds.
func processCPU(pid int) (time.Duration, error) {
	const schedulerTime = 2 // as in clock_getcpuclockid(3)
	var used unix.Timespec
	if err := unix.ClockGettime(^int32(pid)<<3|schedulerTime, &used); err != nil {
		return 0, fmt.Errorf("no processor time for process %d: %w", pid, err)
	}
	return time.Duration(used.Nano()), nil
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
		profiles.Go(func() error { return r.profile(ctx, phase, member, r.options.length) })
	}
	return errors.Join(work(), profiles.Wait())
}

// profile saves a member's CPU profile of the next timed phase, if asked to.
func (r *rig) profile(ctx context.Context, phase string, member int, length time.Duration) error {
	if r.options.profiles == "" {
		return nil
	}
	m := r.Members()[member]
	_, body, err := m.Get(ctx, fmt.Sprintf("/debug/pprof/profile?seconds=%.0f", length.Seconds()))
	if err != nil {
		return err
	}
	name := strings.NewReplacer(" ", "_", "/", "_").Replace(r.system.name + "-" + phase + "-" + m.String())
	return os.WriteFile(filepath.Join(r.options.profiles, name+".prof"), []byte(body), 0o644)
}
