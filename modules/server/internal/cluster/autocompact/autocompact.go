// Package autocompact compacts the key space on a schedule, as
// --auto-compaction-mode and --auto-compaction-retention ask.
//
// Every member follows the schedule, so that a new leader knows the past; only
// the leader of an active cluster proposes.
package autocompact

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"
)

const (
	// samplesPerCompaction sets how closely a period is kept.
	samplesPerCompaction = 10
	longestPause         = time.Hour

	// revisionPause is the time between compactions in revision mode. Clients of
	// etcd count on it: a watcher has that long to come back, however few
	// revisions are kept.
	revisionPause = 5 * time.Minute
)

// Compactor compacts one cluster. At most one of Period and Revisions is set.
type Compactor struct {
	// Period is how long a revision stays readable after it is overwritten.
	Period time.Duration
	// Revisions is how many revisions stay readable.
	Revisions int64

	Current, Compacted func() int64
	// Before returns the revision that lies n before the current one. After a restore
	// that is not their difference.
	Before func(n int64) int64
	// Limit lowers a revision to the highest that may be compacted at present.
	Limit    func(revision int64) int64
	IsLeader func() bool
	Compact  func(ctx context.Context, revision int64) error

	Logger *slog.Logger

	active atomic.Bool
}

// SetActive says whether this cluster decides on its compactions. At first it does not.
func (c *Compactor) SetActive(active bool) { c.active.Store(active) }

// Run follows the schedule until ctx ends, or returns at once if there is none.
func (c *Compactor) Run(ctx context.Context) {
	switch {
	case c.Period > 0:
		c.byPeriod(ctx)
	case c.Revisions > 0:
		c.byRevision(ctx)
	}
}

func (c *Compactor) byPeriod(ctx context.Context) {
	type sample struct {
		at       time.Time
		revision int64
	}
	pause := min(c.Period, longestPause)
	samples := []sample{{time.Now(), c.Current()}}
	var last time.Time
	every(ctx, max(pause/samplesPerCompaction, time.Millisecond), func(now time.Time) {
		samples = append(samples, sample{now, c.Current()})
		expired := func(i int) bool { return now.Sub(samples[i].at) >= c.Period }
		for expired(1) {
			samples = samples[1:]
		}
		if expired(0) && now.Sub(last) >= pause && c.compact(ctx, samples[0].revision) {
			last = now
		}
	})
}

func (c *Compactor) byRevision(ctx context.Context) {
	every(ctx, revisionPause, func(time.Time) { c.compact(ctx, c.Before(c.Revisions)) })
}

func (c *Compactor) compact(ctx context.Context, revision int64) (done bool) {
	revision = c.Limit(revision)
	if revision <= max(c.Compacted(), 1) || !c.active.Load() || !c.IsLeader() {
		return false
	}
	if err := c.Compact(ctx, revision); err != nil {
		c.Logger.Warn("automatic compaction failed", "revision", revision, "error", err)
		return false
	}
	c.Logger.Info("compacted automatically", "revision", revision)
	return true
}

func every(ctx context.Context, interval time.Duration, do func(now time.Time)) {
	for tick := time.Tick(interval); ; {
		select {
		case <-tick:
			do(time.Now())
		case <-ctx.Done():
			return
		}
	}
}
