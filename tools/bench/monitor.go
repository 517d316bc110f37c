package main

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/rungkv/rung/internal/cluster"
)

const sampleInterval = 20 * time.Millisecond

// monitor follows the members' use of memory and processors through restarts,
// and kills the cluster when it passes a cap.
type monitor struct {
	cluster *cluster.Cluster
	capMiB  float64
	cancel  context.CancelCauseFunc
	polling sync.WaitGroup

	mu sync.Mutex
	// processor is the last reading of every process that a member has had.
	processor map[int]time.Duration
	peakMiB   float64
	// stopped says which cap was passed.
	stopped error
}

// usage is what the members have used.
type usage struct {
	// processor is the time of all members, since they first started.
	processor time.Duration
	// peakMiB is the most anonymous memory that one member has held since the
	// previous sample. It leaves out mapped files, which the kernel can take back.
	peakMiB float64
}

// startMonitor returns a context that ends when a cap is passed.
func startMonitor(ctx context.Context, c *cluster.Cluster, capMiB float64) (context.Context, *monitor) {
	m := &monitor{cluster: c, capMiB: capMiB, processor: map[int]time.Duration{}}
	ctx, m.cancel = context.WithCancelCause(ctx)
	m.polling.Go(func() {
		for pause(sampleInterval)(ctx) == nil {
			m.poll()
		}
	})
	return ctx, m
}

func (m *monitor) poll() {
	for _, member := range m.cluster.Running() {
		pid := member.PID()
		used, timeErr := processCPU(pid)
		memory, memoryErr := anonymousMiB(pid)
		if timeErr != nil || memoryErr != nil {
			continue // the process has just ended
		}
		m.mu.Lock()
		m.processor[pid], m.peakMiB = max(m.processor[pid], used), max(m.peakMiB, memory)
		m.mu.Unlock()
		if memory > m.capMiB {
			m.stop(fmt.Errorf("stopped past the cap of %.0f MiB", m.capMiB))
		}
	}
}

func (m *monitor) sample() usage {
	m.poll()
	m.mu.Lock()
	defer m.mu.Unlock()
	u := usage{peakMiB: m.peakMiB}
	for _, used := range m.processor {
		u.processor += used
	}
	m.peakMiB = 0
	return u
}

// stopAfter sets a cap on time, and returns the function that lifts it.
func (m *monitor) stopAfter(limit time.Duration) (lift func() bool) {
	return time.AfterFunc(limit, func() { m.stop(fmt.Errorf("stopped past the cap of %s", limit)) }).Stop
}

func (m *monitor) stop(reason error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.stopped == nil {
		m.stopped = reason
		m.cancel(reason)
		m.cluster.Kill()
	}
}

// close returns the cap that was passed, if one was.
func (m *monitor) close() error {
	m.cancel(nil)
	m.polling.Wait()
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.stopped
}
