package proposer

import (
	"sync"
	"time"
)

// trips measures how long the log takes to commit and apply an entry. It has a lock of
// its own, because apply must not wait for a proposal.
type trips struct {
	mu sync.Mutex
	// began is when the oldest entry since the last apply was proposed, or zero.
	began  time.Time
	recent time.Duration
}

func (t *trips) begin(now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.began.IsZero() {
		t.began = now
	}
}

func (t *trips) end(now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.began.IsZero() {
		t.recent += (min(now.Sub(t.began), maxWait) - t.recent) / 4
		t.began = time.Time{}
	}
}

// length returns the average of the last few.
func (t *trips) length() time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.recent
}
