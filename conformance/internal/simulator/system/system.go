// Package system is a [cluster.System] whose programs are groups of goroutines, on a
// network in memory. Its members are the rung command itself, given a [host.Host].
//
// It runs within [scheduler.Run], where a goroutine goes on until it waits or takes a lock.
// That is why nothing here has a lock.
package system

import (
	"context"
	"fmt"
	"hash"
	"math/rand/v2"
	"net"
	"time"

	"github.com/rungkv/rung/conformance/internal/simulator"
	"github.com/rungkv/rung/conformance/internal/simulator/scheduler"
	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/modules/server"
)

// System is the machines of one run. A program has only one.
type System struct {
	engines server.Engines
	random  *rand.Rand
	speeds  speeds
	began   time.Time
	digest  hash.Hash
	events  []simulator.Event

	listeners map[string]*listener
	links     map[direction]cluster.Link
	// conns are the ends that are open, oldest first.
	conns             []*conn
	lastPort, lastPID int
	// untilStall counts down the locks to the one at which a goroutine is held up.
	untilStall int
}

// speeds are those of the machines while nothing is wrong. Each wait is drawn from zero to
// twice its figure.
type speeds struct {
	network, sync time.Duration
	// locksPerStall is the mean number of locks between two at which a goroutine is held up.
	locksPerStall int
}

// New returns a system whose speeds the seed decides. It writes the size and time of all that
// crosses the network to digest.
func New(seed uint64, engines server.Engines, digest hash.Hash) *System {
	random := rand.New(rand.NewPCG(seed, 'S'))
	s := &System{
		engines: engines, random: random, began: time.Now(), digest: digest, lastPort: 10000,
		listeners: map[string]*listener{}, links: map[direction]cluster.Link{},
		speeds: speeds{
			network:       oneOf(random, 50*time.Microsecond, 300*time.Microsecond, 2*time.Millisecond),
			sync:          oneOf(random, 50*time.Microsecond, time.Millisecond, 4*time.Millisecond),
			locksPerStall: oneOf(random, 30, 300, 3000),
		},
	}
	server.OnFailpoint(func(step string) { scheduler.Caller[process]().reach(step) })
	return s
}

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// about returns a duration whose mean is d.
func (s *System) about(d time.Duration) time.Duration {
	return 1 + time.Duration(s.random.Int64N(int64(2*d)))
}

// Note adds an event, and returns it.
func (s *System) Note(machine cluster.Machine, kind simulator.EventKind, text string) simulator.Event {
	e := simulator.Event{At: time.Since(s.began), Machine: string(machine), Kind: kind, Text: text}
	s.events = append(s.events, e)
	return e
}

// Events returns all that has happened so far.
func (s *System) Events() []simulator.Event { return s.events }

// Reserve implements [cluster.System].
func (s *System) Reserve() string {
	s.lastPort++
	return fmt.Sprint("127.0.0.1:", s.lastPort)
}

// Listen implements [cluster.System].
func (s *System) Listen(_, address string) (net.Listener, error) { return s.listen(nil, address) }

// Dial implements [cluster.System].
func (s *System) Dial(ctx context.Context, _, address string) (net.Conn, error) {
	return s.dial(ctx, nil, address)
}
