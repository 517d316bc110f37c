package consensussuite

import (
	"sync"
	"sync/atomic"
)

// gate holds up the goroutines that pass it while it is shut. Its zero value is
// open.
type gate struct {
	mu sync.Mutex
	// opened is nil while the gate is open.
	opened chan struct{}
	// waiting counts the goroutines that are held up.
	waiting atomic.Int32
}

func (g *gate) shut() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.opened == nil {
		g.opened = make(chan struct{})
	}
}

func (g *gate) open() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.opened != nil {
		close(g.opened)
		g.opened = nil
	}
}

// pass reports whether the gate was open before abort was closed.
func (g *gate) pass(abort <-chan struct{}) bool {
	g.mu.Lock()
	opened := g.opened
	g.mu.Unlock()
	if opened == nil {
		return true
	}
	g.waiting.Add(1)
	defer g.waiting.Add(-1)
	select {
	case <-opened:
		return true
	case <-abort:
		return false
	}
}

func (g *gate) busy() bool { return g.waiting.Load() > 0 }
