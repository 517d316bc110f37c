package leasekeeper

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"time"
)

const (
	// tripPatience is how long a trip waits for the one before it, which may be stuck.
	tripPatience = 10 * time.Millisecond
	// maxTripLeases bounds the leases that callers add to another's trip.
	maxTripLeases = 4096
)

// attempt asks the leader once about some leases, and reports whether it answered.
type attempt func(ctx context.Context, ids []int64) ([]TTL, bool)

// trips lets the callers with one kind of question share an attempt. The zero value is
// ready to use.
type trips struct {
	mu sync.Mutex
	// gathering takes the callers that arrive. They cannot share an attempt that has begun,
	// since the leader must be confirmed after they asked.
	gathering *trip
	// lastDone is the done of the latest trip, or nil.
	lastDone chan struct{}
}

// trip is one attempt, which its first caller makes for all.
type trip struct {
	ids  []int64
	done chan struct{}
	ttls []TTL
	ok   bool
}

// share is an attempt. It also fails if the caller that makes it leaves.
func (ts *trips) share(ctx context.Context, ids []int64, try attempt) ([]TTL, bool) {
	ts.mu.Lock()
	t, before := ts.gathering, ts.lastDone
	first := t == nil || len(t.ids)+len(ids) > maxTripLeases
	if first {
		t = &trip{done: make(chan struct{})}
		ts.gathering, ts.lastDone = t, t.done
	}
	at := len(t.ids)
	t.ids = append(t.ids, ids...)
	ts.mu.Unlock()

	if first {
		ts.depart(t, before)
		t.ttls, t.ok = try(ctx, t.ids)
		close(t.done)
	}
	select {
	case <-t.done:
		if t.ok {
			return slices.Clip(t.ttls[at : at+len(ids)]), true
		}
	case <-ctx.Done():
	}
	return nil, false
}

// depart closes a trip to further callers, once the one before it is done or overdue.
func (ts *trips) depart(t *trip, before <-chan struct{}) {
	if before != nil {
		select {
		case <-before:
		case <-time.After(tripPatience):
		}
	}
	runtime.Gosched() // requests arrive in bursts, and the rest of this one may be ready to run
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if ts.gathering == t {
		ts.gathering = nil
	}
}
