package retention

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/rungkv/rung/modules/core/consensus"
)

// maxStill is how long a member that applies nothing holds the log.
const maxStill = time.Minute

// Peers reaches the other members.
type Peers interface {
	Others() []consensus.ID
	// Applied returns a member's applied index. It fails with
	// context.DeadlineExceeded if the member is connected but slow to answer.
	Applied(context.Context, consensus.ID) (consensus.Index, error)
}

// followers tracks how far the other members have come. A majority can outrun the
// rest for as long as a burst of writes lasts, and a snapshot would cost a member
// that is merely slower far more than the entries do.
type followers struct {
	Peers
	seen map[consensus.ID]progress
}

// progress is a member's applied index, and since when it has been that.
type progress struct {
	applied consensus.Index
	since   time.Time
}

// slowest returns the lowest applied index among the members that are up, are
// advancing, and can still be served from a log that starts after base.
func (f *followers) slowest(ctx context.Context, base consensus.Index) consensus.Index {
	slowest := consensus.Index(math.MaxUint64)
	seen := map[consensus.ID]progress{}
	for _, id := range f.Others() {
		last, known := f.seen[id]
		applied, err := f.Applied(ctx, id)
		switch {
		case errors.Is(err, context.DeadlineExceeded):
			applied = max(last.applied, base)
		case err != nil:
			continue
		}
		if !known || applied != last.applied {
			last = progress{applied, time.Now()}
		}
		if seen[id] = last; applied >= base && time.Since(last.since) < maxStill {
			slowest = min(slowest, applied)
		}
	}
	f.seen = seen
	return slowest
}
