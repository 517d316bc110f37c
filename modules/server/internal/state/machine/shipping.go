package machine

import (
	"slices"
	"sync"
	"time"

	"github.com/rungkv/rung/modules/core/consensus"
)

// installGrace is the least time allowed for a receiver to start asking for
// the entries after a snapshot. A long transfer earns as long again.
const installGrace = 500 * time.Millisecond

// shipping knows the snapshots whose receivers will soon need the log.
type shipping struct {
	mu        sync.Mutex
	shipments []*shipment
}

type shipment struct {
	index consensus.Index
	// until is zero while the snapshot is open.
	until time.Time
}

func (s *shipping) begin(index consensus.Index) (end func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.forget()
	began, sent := time.Now(), &shipment{index: index}
	s.shipments = append(s.shipments, sent)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		sent.until = time.Now().Add(max(installGrace, time.Since(began)))
	}
}

func (s *shipping) lowest() (index consensus.Index, found bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.forget()
	for _, sent := range s.shipments {
		if !found || sent.index < index {
			index, found = sent.index, true
		}
	}
	return index, found
}

func (s *shipping) forget() {
	s.shipments = slices.DeleteFunc(s.shipments, func(sent *shipment) bool {
		return !sent.until.IsZero() && time.Now().After(sent.until)
	})
}
