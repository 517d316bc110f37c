package autocompact

import (
	"context"
	"log/slog"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

// run drives a compactor over a store that gains one revision a second.
func run(t *testing.T, c *Compactor, leadsFrom, length time.Duration) (compactions []int64) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		c.Current = func() int64 { return 100 + int64(time.Since(start)/time.Second) }
		c.Before = func(n int64) int64 { return c.Current() - n }
		c.Compacted = func() int64 { return slices.Max(append([]int64{0}, compactions...)) }
		c.IsLeader = func() bool { return time.Since(start) >= leadsFrom }
		c.Compact = func(_ context.Context, revision int64) error {
			compactions = append(compactions, revision)
			return nil
		}
		if c.Limit == nil {
			c.Limit = func(revision int64) int64 { return revision }
		}
		c.Logger = slog.New(slog.DiscardHandler)
		ctx, cancel := context.WithTimeout(t.Context(), length+time.Millisecond)
		defer cancel()
		c.Run(ctx)
	})
	return compactions
}

func TestSchedules(t *testing.T) {
	for name, tc := range map[string]struct {
		*Compactor
		leadsFrom, length time.Duration
		want              []int64
	}{
		"off":                    {&Compactor{}, 0, time.Hour, nil},
		"a short period":         {&Compactor{Period: 100 * time.Second}, 0, 300 * time.Second, []int64{100, 200, 300}},
		"a long period, hourly":  {&Compactor{Period: 3 * time.Hour}, 0, 4 * time.Hour, []int64{100, 3700}},
		"a new leader remembers": {&Compactor{Period: 100 * time.Second}, 250 * time.Second, 300 * time.Second, []int64{250}},
		"many revisions":         {&Compactor{Revisions: 350}, 0, 10 * time.Minute, []int64{50, 350}},
		"up to a hold":           {&Compactor{Period: 100 * time.Second, Limit: func(r int64) int64 { return min(r, 150) }}, 0, 300 * time.Second, []int64{100, 150}},
		"few revisions":          {&Compactor{Revisions: 60}, 0, 9 * time.Minute, []int64{340}},
	} {
		tc.SetActive(true)
		if got := run(t, tc.Compactor, tc.leadsFrom, tc.length); !slices.Equal(got, tc.want) {
			t.Errorf("%s: compacted at %v, want %v", name, got, tc.want)
		}
	}
}

func TestAnInactiveClusterIsNotCompacted(t *testing.T) {
	if got := run(t, &Compactor{Period: time.Minute}, 0, time.Hour); got != nil {
		t.Errorf("compacted at %v", got)
	}
}
