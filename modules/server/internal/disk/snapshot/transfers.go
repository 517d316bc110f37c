package snapshot

import (
	"slices"
	"sync"
	"time"

	"github.com/rungkv/rung/modules/core/consensus"
)

// installGrace is the least time allowed for a receiver to start asking for
// the entries after a snapshot. A long transfer earns as long again.
const installGrace = 500 * time.Millisecond

// Transfers tracks the snapshots that are being sent, whose receivers will soon
// need the log that follows them.
type Transfers struct {
	mu   sync.Mutex
	open []*transfer
}

type transfer struct {
	index consensus.Index
	// until is zero while the snapshot is open.
	until time.Time
}

// Begin notes a snapshot of the given index until end is called, and for a grace
// period after that.
func (s *Transfers) Begin(index consensus.Index) (end func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.forget()
	began, sent := time.Now(), &transfer{index: index}
	s.open = append(s.open, sent)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		sent.until = time.Now().Add(max(installGrace, time.Since(began)))
	}
}

// Lowest returns the lowest index among the snapshots.
func (s *Transfers) Lowest() (index consensus.Index, found bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.forget()
	for _, sent := range s.open {
		if !found || sent.index < index {
			index, found = sent.index, true
		}
	}
	return index, found
}

func (s *Transfers) forget() {
	s.open = slices.DeleteFunc(s.open, func(sent *transfer) bool {
		return !sent.until.IsZero() && time.Now().After(sent.until)
	})
}
