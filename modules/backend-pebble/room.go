package pebble

import (
	"sync"
	"sync/atomic"
)

// maxSublevels is the depth of level 0 at which writes wait for compactions.
const maxSublevels = 24

// room holds writes back while compactions lag. Pebble can do that too, but nothing ends
// its wait if they fail.
type room struct {
	flushes atomic.Int64
	// enoughUntil is the count of flushes below which level 0 cannot be too deep, since
	// each adds at most one sublevel.
	enoughUntil atomic.Int64

	// waiting is held by the one write that listens to compacted.
	waiting   sync.Mutex
	compacted chan struct{}
}

func (r *room) flushEnded() { r.flushes.Add(1) }

func (r *room) compactionEnded() {
	select {
	case r.compacted <- struct{}{}:
	default:
	}
}

// awaitRoom returns once a write may add to level 0, or with the backend's failure.
func (s *store) awaitRoom() error {
	r := &s.room
	if r.flushes.Load() < r.enoughUntil.Load() {
		return s.health.err()
	}
	r.waiting.Lock()
	defer r.waiting.Unlock()
	for {
		flushes := r.flushes.Load()
		if spare := maxSublevels - int64(s.db.Metrics().Levels[0].Sublevels); spare > 0 {
			r.enoughUntil.Store(flushes + spare)
			return s.health.err()
		}
		s.health.logger.Debug("writes wait for the disk", "reason", "level 0 is too deep")
		select {
		case <-r.compacted:
		case <-s.health.failed:
			return s.health.cause
		}
	}
}
