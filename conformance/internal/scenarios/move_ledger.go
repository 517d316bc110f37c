package scenarios

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"github.com/rungkv/rung/internal/cluster"
)

// ledger is a client that stays on one member, whatever happens to it. It writes a new key
// and reads, in turn, and logs in again after each failure. Unlike the load it may be refused
// for long, and its writes may be on either side of a move.
type ledger struct {
	*fixture
	prefix string
	stop   func()

	mu           sync.Mutex
	acknowledged []string
	failed       int
	// turn counts the calls of shutOut and letIn, and so is odd while no request may succeed.
	turn   int
	served []string
}

func startLedger(f *fixture, on *cluster.Member, prefix string) *ledger {
	ginkgo.GinkgoHelper()
	client := newCaller(on.ClientConfig())
	ctx, cancel := context.WithCancel(f.specContext)
	var running sync.WaitGroup
	l := &ledger{fixture: f, prefix: prefix, stop: func() { cancel(); running.Wait() }}
	running.Go(func() {
		pace := time.NewTicker(20 * time.Millisecond)
		defer pace.Stop()
		for n := 0; ctx.Err() == nil; n++ {
			l.round(ctx, client, fmt.Sprintf("%s%06d", prefix, n))
			<-pace.C
		}
	})
	ginkgo.DeferCleanup(l.stop)
	return l
}

func (l *ledger) round(ctx context.Context, client *caller, key string) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	if l.try("the put of "+key, func() error { return client.put(ctx, []byte(key)) }) {
		l.mu.Lock()
		l.acknowledged = append(l.acknowledged, key)
		l.mu.Unlock()
	} else {
		_ = client.logIn(ctx) // the next request shows the result
	}
	l.try("the read after "+key, func() error { return client.read(ctx, false) })
}

// try makes a request, and notes it if it began and succeeded while the client was shut out.
func (l *ledger) try(what string, request func() error) bool {
	l.mu.Lock()
	began := l.turn
	l.mu.Unlock()
	err := request()
	l.mu.Lock()
	defer l.mu.Unlock()
	if err != nil {
		l.failed++
		return false
	}
	if l.turn == began && began%2 == 1 {
		l.served = append(l.served, what)
	}
	return true
}

// shutOut says that no request may succeed from now on.
func (l *ledger) shutOut() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.turn += 1 - l.turn%2
}

// letIn says that requests may succeed again, and fails the spec if one has.
func (l *ledger) letIn() {
	ginkgo.GinkgoHelper()
	l.mu.Lock()
	l.turn += l.turn % 2
	l.mu.Unlock()
	l.expectNotServed()
}

func (l *ledger) expectNotServed() {
	ginkgo.GinkgoHelper()
	l.mu.Lock()
	defer l.mu.Unlock()
	gomega.Expect(l.served).To(gomega.BeEmpty(), "a client was served by the side that does not decide")
}

// awaitRefusals waits until a client that is shut out has tried a few more requests.
func (l *ledger) awaitRefusals() {
	ginkgo.GinkgoHelper()
	before := l.failures()
	l.eventually(func() int { l.expectNotServed(); return l.failures() }).Should(gomega.BeNumerically(">", before+2))
}

func (l *ledger) writes() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.acknowledged)
}

func (l *ledger) failures() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.failed
}

// awaitWrites waits until a few more writes have been acknowledged.
func (l *ledger) awaitWrites() {
	ginkgo.GinkgoHelper()
	l.eventually(l.writes).Should(gomega.BeNumerically(">", l.writes()+2), "the writer of %s is refused", l.prefix)
}

// finish stops the client, and returns the keys whose writes were acknowledged.
func (l *ledger) finish() []string {
	ginkgo.GinkgoHelper()
	l.stop()
	l.letIn()
	return l.acknowledged
}

func expectNoneLost(acknowledged, found []string) {
	ginkgo.GinkgoHelper()
	lost := slices.DeleteFunc(acknowledged, func(key string) bool { return slices.Contains(found, key) })
	gomega.Expect(lost).To(gomega.BeEmpty(), "acknowledged writes are lost")
}
