package retention

import (
	"context"
	"time"

	"github.com/rungkv/rung/modules/core/consensus"
)

// A backend may keep applied entries in memory for as long as it has room. The
// log holds them meanwhile, so nothing is lost, but a restart must apply them
// again and the backend's files alone are out of date.
const (
	syncCheckInterval = time.Second
	// The state is synced once nothing has been applied for syncWhenIdleFor, and
	// under steady writes every syncAtLeastEvery. Each sync of a log-structured
	// backend writes a file that must later be merged, so more would cost I/O.
	syncWhenIdleFor  = 3 * time.Second
	syncAtLeastEvery = 30 * time.Second
)

// SyncState bounds the time for which applied entries are only in the log. It
// returns when ctx ends, or when a sync fails, which stops the member.
func SyncState(ctx context.Context, state State) {
	var durable, applied consensus.Index
	synced, changed := time.Now(), time.Now()
	for tick := time.Tick(syncCheckInterval); ; {
		select {
		case <-tick:
		case <-ctx.Done():
			return
		}
		if index := state.Position().Index; index != applied {
			applied, changed = index, time.Now()
		}
		if applied != durable {
			if time.Since(changed) < syncWhenIdleFor && time.Since(synced) < syncAtLeastEvery {
				continue
			}
			at, err := state.Sync()
			if err != nil {
				return
			}
			durable = at.Index
		}
		synced = time.Now()
	}
}
