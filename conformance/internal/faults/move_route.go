package faults

import (
	"sync"

	"github.com/rungkv/rung/internal/cluster"
)

// sharedRoute is whole while nothing keeps it cut.
type sharedRoute struct {
	route *cluster.Route
	mu    sync.Mutex
	cuts  int
}

func (r *sharedRoute) cut() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cuts++
	r.route.Cut()
}

func (r *sharedRoute) mend() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.cuts--; r.cuts == 0 {
		r.route.Mend()
	}
}
