package pace

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestWorkRestsOnlyBesideWrites(t *testing.T) {
	for _, tc := range []struct {
		busy         bool
		worked, rest time.Duration
	}{
		{false, time.Second, 0},
		{true, workPeriod / 2, 0},
		{true, 3 * workPeriod, 6 * workPeriod},
		{true, time.Second, maxRest},
	} {
		synctest.Test(t, func(t *testing.T) {
			p := New(Awaited, func() bool { return tc.busy })
			time.Sleep(tc.worked)
			began := time.Now()
			p.Step()
			p.Step()
			if rest := time.Since(began); rest != tc.rest {
				t.Errorf("busy %t, after %v of work: rested %v, want %v", tc.busy, tc.worked, rest, tc.rest)
			}
		})
	}
}
