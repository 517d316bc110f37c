// Package pace makes long background work, such as a backup or a migration, give
// way to clients' writes. Work that never rests holds a processor for whole time
// slices, and a write waits for one at each of its hops.
package pace

import (
	"runtime"
	"sync"
	"time"
)

const (
	// workPeriod is how long work goes on before it rests.
	workPeriod = time.Millisecond
	// maxRest keeps a slow disk or a busy lock from stretching the rests too.
	maxRest = 20 * time.Millisecond
)

// Rate is how many times longer than it works a piece of work rests.
type Rate int

const (
	// Streaming is for work whose reader sets its speed, and which holds a view until
	// it ends. It only lets waiting goroutines run.
	Streaming Rate = 0
	// Awaited is for work that an operator or a member waits for.
	Awaited Rate = 2
	// Housekeeping is for work that every member does at once, and seldom anyone awaits.
	Housekeeping Rate = 3
	// Rewriting is for work whose writes cost the backend several times as much later.
	Rewriting Rate = 8
)

// Pacer paces one piece of work. It is safe for concurrent use.
type Pacer struct {
	rate Rate
	busy func() bool

	mu    sync.Mutex
	since time.Time
}

// New starts to pace work, which runs at full speed unless busy reports true.
func New(rate Rate, busy func() bool) *Pacer {
	return &Pacer{rate: rate, busy: busy, since: time.Now()}
}

// Step is called often by the work, with no lock held that a client needs. It
// sleeps when a rest is due.
func (p *Pacer) Step() {
	p.mu.Lock()
	defer p.mu.Unlock()
	worked := time.Since(p.since)
	if worked < workPeriod {
		return
	}
	if p.busy() {
		time.Sleep(min(time.Duration(p.rate)*worked, maxRest))
		runtime.Gosched() // the rest may have been zero
	}
	p.since = time.Now()
}
