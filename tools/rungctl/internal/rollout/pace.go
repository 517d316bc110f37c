package rollout

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc/backoff"

	"github.com/rungkv/rung/modules/server/admin"
)

// pacer keeps clients from losing their last connection. A gRPC client whose
// dial was refused does not try that member again until its backoff has passed,
// however soon the member returns. If all the others stop in that time, its
// requests wait.
type pacer struct {
	// redialed holds, for each restarted member, the time by which clients with
	// gRPC's default backoff have dialed it again.
	redialed   map[admin.ID]time.Time
	lastReturn time.Time
}

// returned records that a member is back. It left no earlier than left, and returned no
// later than back.
func (p *pacer) returned(id admin.ID, left, back time.Time) {
	if p.redialed == nil {
		p.redialed = map[admin.ID]time.Time{}
	}
	p.redialed[id], p.lastReturn = back.Add(longestBackoff(back.Sub(left))), back
}

// longestBackoff bounds the wait that a client can be in after it has dialed in
// vain for some time. The waits grow geometrically, so each exceeds the first by
// a fixed share of the sum of those before it. At worst, jitter has shortened
// all of those and lengthens this one.
func longestBackoff(absence time.Duration) time.Duration {
	c := backoff.DefaultConfig
	nominal := float64(c.BaseDelay) + (c.Multiplier-1)*float64(absence)/(1-c.Jitter)
	return time.Duration(min(nominal, float64(c.MaxDelay)) * (1 + c.Jitter))
}

// mayStopAt returns when a member may be stopped: once the operator's pause has
// passed, and clients are connected to some other voter.
func (p *pacer) mayStopAt(s state, m admin.Member, pause time.Duration) time.Time {
	if !m.Reachable {
		return time.Time{}
	}
	var others []time.Time
	for _, other := range s.Members {
		if other.ID != m.ID && other.Healthy && other.Role != admin.Learner {
			others = append(others, p.redialed[other.ID])
		}
	}
	at := p.lastReturn.Add(pause)
	if len(others) > 0 {
		at = later(at, slices.MinFunc(others, time.Time.Compare))
	}
	return at
}

// allRedialedAt returns when clients have dialed every restarted member again.
func (p *pacer) allRedialedAt() (at time.Time) {
	for _, redialed := range p.redialed {
		at = later(at, redialed)
	}
	return at
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// awaitClients waits until a time that the pacer gave, and says why.
func (r *run) awaitClients(ctx context.Context, until time.Time) error {
	r.progress.beginWait()
	for time.Now().Before(until) {
		r.progress.waiting("clients are reconnecting")
		if err := pause(ctx, min(time.Until(until), 2*firstNotice)); err != nil {
			return err
		}
	}
	return nil
}
