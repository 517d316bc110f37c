package health

import (
	"context"
	"sync"
	"time"

	"github.com/rungkv/rung/modules/core/consensus"
)

const (
	// applyPatience is how long a probe waits for apply before it looks at what
	// apply is doing, and pollInterval how often it then looks.
	applyPatience = 500 * time.Millisecond
	pollInterval  = 50 * time.Millisecond
	// An apply that is behind counts as healthy until it has shown no progress for
	// maxStill, or has been found behind for maxBehind.
	maxStill  = 10 * time.Second
	maxBehind = time.Minute
)

// Quorum is the linearizable read of [Probes]. It also passes on a member that
// holds every committed entry and is at work on them. All members apply a large
// command at the same time, so failing would make them all unhealthy at once, and
// a restart would only begin that command again.
type Quorum struct {
	// Confirm returns a read index, and whether apply reached it within patience.
	Confirm func(ctx context.Context, patience time.Duration) (index consensus.Index, applied bool, err error)
	// Committed is the commit index of the local log.
	Committed func() consensus.Index
	// Applied waits until the local state has reached an index.
	Applied func(context.Context, consensus.Index) error
	// ApplyProgress rises while apply is at work.
	ApplyProgress func() uint64

	mu sync.Mutex
	// progress is the last value seen, and moved when that changed. behindSince is
	// zero if the last probe found apply up to date.
	progress           uint64
	moved, behindSince time.Time
}

// Check returns nil if a majority confirms the leader, and this member follows.
func (q *Quorum) Check(ctx context.Context) error {
	index, applied, err := q.Confirm(ctx, applyPatience)
	for err == nil {
		brief, cancel := context.WithTimeout(ctx, pollInterval)
		applied = applied || q.Applied(brief, index) == nil
		cancel()
		if working := q.observe(applied); applied || working && q.Committed() >= index {
			return nil
		}
		err = ctx.Err()
	}
	return err
}

// observe records what a probe has found, and reports whether apply is at work.
func (q *Quorum) observe(applied bool) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	now := time.Now()
	if progress := q.ApplyProgress(); progress != q.progress {
		q.progress, q.moved = progress, now
	}
	switch {
	case applied:
		q.behindSince = time.Time{}
	case q.behindSince.IsZero():
		// A large command may read for a while before it writes.
		q.behindSince, q.moved = now, now
	}
	return now.Sub(q.moved) < maxStill && now.Sub(q.behindSince) < maxBehind
}
