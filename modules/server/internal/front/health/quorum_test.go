package health

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rungkv/rung/modules/core/consensus"
)

// The leader's read index is 10, and apply never reaches it.
func TestHowLongAMemberThatIsBehindStaysHealthy(t *testing.T) {
	for name, tc := range map[string]struct {
		committed consensus.Index
		step      uint64
		want      time.Duration
	}{
		"apply is at work":      {10, 1, maxBehind},
		"apply is stuck":        {10, 0, maxStill},
		"the log lacks entries": {9, 1, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			var progress uint64
			q := &Quorum{
				Confirm:       func(context.Context, time.Duration) (consensus.Index, bool, error) { return 10, false, nil },
				Committed:     func() consensus.Index { return tc.committed },
				Applied:       func(ctx context.Context, _ consensus.Index) error { <-ctx.Done(); return ctx.Err() },
				ApplyProgress: func() uint64 { progress += tc.step; return progress },
			}
			probes := Probes{Timeout: time.Second}
			began := time.Now()
			for time.Since(began) < 2*maxBehind && probes.read(t.Context(), q.Check) == nil {
				time.Sleep(time.Second)
			}
			if got := time.Since(began); got < tc.want || got > tc.want+3*time.Second {
				t.Errorf("%s: unhealthy after %v, want %v", name, got, tc.want)
			}
		})
	}
}
