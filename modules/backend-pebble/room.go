package pebble

import (
	"bytes"
	"slices"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
)

// maxDepth is the number of files of level 0 over one key at which writes wait for
// compactions.
const maxDepth = 24

// room holds writes back while compactions lag. Pebble can do that too, but nothing ends
// its wait if they fail.
type room struct {
	flushes atomic.Int64
	// enoughUntil is the count of flushes below which level 0 cannot be too deep, since
	// each deepens it by one at most.
	enoughUntil atomic.Int64

	compacted chan struct{}
}

// flushEnded is told of each flush, and of each ingestion.
func (s *store) flushEnded() {
	s.pace.flushEnded()
	s.room.flushes.Add(1)
}

// raise gives a channel with room for one a value, unless it has one.
func raise(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

// awaitRoom returns once a write may add to level 0, or with the backend's failure.
func (s *store) awaitRoom() error {
	r := &s.room
	if r.flushes.Load() < r.enoughUntil.Load() {
		return s.health.err()
	}
	for {
		flushes := r.flushes.Load()
		depth, err := s.depthAtMost()
		if err != nil {
			return err
		}
		if spare := int64(maxDepth - depth); spare > 0 {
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

// depthAtMost returns a bound on the depth of level 0, which is exact from maxDepth on.
// Sublevels are only a bound: files that each overlap the next have one each, and
// Pebble leaves those uncompacted.
func (s *store) depthAtMost() (int, error) {
	// Metrics also waits until a compaction that has reported its end shows in SSTables.
	if sublevels := int(s.db.Metrics().Levels[0].Sublevels); sublevels < maxDepth {
		return sublevels, nil
	}
	levels, err := s.db.SSTables()
	if err != nil {
		return 0, err
	}
	return deepestOverlap(levels[0]), nil
}

func deepestOverlap(files []pebble.SSTableInfo) (deepest int) {
	var firsts, lasts [][]byte
	for _, f := range files {
		firsts, lasts = append(firsts, f.Smallest.UserKey), append(lasts, f.Largest.UserKey)
	}
	slices.SortFunc(firsts, bytes.Compare)
	slices.SortFunc(lasts, bytes.Compare)
	for i, first := range firsts {
		ended, _ := slices.BinarySearchFunc(lasts, first, bytes.Compare)
		deepest = max(deepest, i+1-ended)
	}
	return deepest
}
