package rollout

import (
	"math/rand/v2"
	"testing"
	"time"

	"google.golang.org/grpc/backoff"
)

// The simulated client dials as gRPC's connection backoff protocol says.
func TestLongestBackoffCoversEveryClient(t *testing.T) {
	random, c := rand.New(rand.NewPCG(1, 2)), backoff.DefaultConfig
	for range 10_000 {
		absence := time.Duration(random.Int64N(int64(time.Millisecond) << random.IntN(20)))
		var dialed time.Duration
		for wait := float64(c.BaseDelay); dialed <= absence; wait = min(wait*c.Multiplier, float64(c.MaxDelay)) {
			dialed += time.Duration(wait * (1 + c.Jitter*(2*random.Float64()-1)))
		}
		if bound := longestBackoff(absence); dialed > absence+bound {
			t.Fatalf("after an absence of %v a client redials %v later, and the bound is %v", absence, dialed-absence, bound)
		}
	}
}

func TestOnlyTheLastConnectionIsWaitedFor(t *testing.T) {
	var p pacer
	s, start := healthyCluster(3, "3.6"), time.Unix(1000, 0)
	second, third := start.Add(200*time.Millisecond), start.Add(400*time.Millisecond)

	p.returned(2, start, second)
	if at := p.mayStopAt(s, s.Members[2], 0); at.After(second) {
		t.Errorf("clients still have m1, and m3 must wait until %v", at)
	}
	if at := p.mayStopAt(s, s.Members[2], time.Minute); !at.Equal(second.Add(time.Minute)) {
		t.Errorf("the operator's pause ends at %v", at)
	}
	p.returned(3, second, third)
	redial := longestBackoff(200 * time.Millisecond)
	if at := p.mayStopAt(s, s.Members[0], 0); !at.Equal(second.Add(redial)) {
		t.Errorf("m1 must wait for clients to redial m2, and waits until %v", at)
	}
	if at := p.allRedialedAt(); !at.Equal(third.Add(redial)) {
		t.Errorf("the run must end after clients redial m3, and ends at %v", at)
	}
}
