package watch

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rungkv/rung/modules/server/internal/base/limit"
	"github.com/rungkv/rung/modules/server/internal/base/wake"
)

const (
	// A stream's share is what is left of the budget for history, divided by shareDivisor.
	// Shares shrink as streams stall, so that hundreds of them fit.
	shareDivisor = 128
	minShare     = 32 << 10
	// smallBytes is the size of a batch that never waits for other streams.
	smallBytes = 2 * minShare
	// provenBytes is the cost of a batch that is too large for a client's initial
	// window, so that writing it shows the client to be reading.
	provenBytes = 256 << 10
)

// source is where a batch's events come from. Those from history are seldom
// shared, and may fill only part of the budget, so they cannot hold up new ones.
type source int

const (
	newEvents source = iota
	history
	sources
)

// budget bounds the memory of the batches that streams have not yet written.
// It can be exceeded by one batch, since a revision cannot be divided, and by
// the small batches within each stream's share.
type budget struct {
	limits [sources]int

	mu       sync.Mutex
	used     *limit.Limit
	accounts map[*account]struct{}
	// waiting holds the accounts that were refused a batch from each source.
	waiting [sources]map[*account]struct{}
}

// charge is the cost of memory that several batches may hold. The budget counts
// it once, and its lock guards holders.
type charge struct{ bytes, holders int }

// account is one stream's use of the budget.
type account struct {
	budget     *budget
	wake       wake.Signal
	disconnect func()

	// unwritten counts the buffers that the stream has given to gRPC, and moved is
	// when it last gave one or had one written.
	unwritten atomic.Int64
	moved     atomic.Int64

	// The budget's lock guards the rest. held counts shared memory in full.
	held    int
	batches map[*batch]struct{}
	// full says that the stream waits for room in its share.
	full bool
	// reads says that the client has read a large batch. Its history may then use
	// a further quarter of the budget, which clients that never read cannot fill.
	reads bool
}

// batch is deliveries that are counted and released together.
type batch struct {
	deliveries []delivery
	// revision is the store's when the events were read from history, or zero.
	revision int64

	charges []*charge
	// ownBytes is the cost of what no other batch holds.
	ownBytes int
	// users counts the stream and the buffers in gRPC's hands.
	users atomic.Int64
}

func newBudget(bytes int) *budget {
	return &budget{
		limits:   [sources]int{newEvents: bytes, history: bytes / 2},
		used:     limit.New("watch_sending_bytes", int64(bytes)),
		accounts: map[*account]struct{}{},
		waiting:  [sources]map[*account]struct{}{{}, {}},
	}
}

// open adds an account. signal is raised when a refused request may succeed.
// disconnect must end the stream without blocking.
func (b *budget) open(signal wake.Signal, disconnect func()) *account {
	a := &account{budget: b, wake: signal, disconnect: disconnect, batches: map[*batch]struct{}{}}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.accounts[a] = struct{}{}
	return a
}

// pageBytes is the size of events at which a page of history should end: two
// such pages cost a share.
func (b *budget) pageBytes() int { return b.share() / 4 }

// left returns how much more the budget allows for batches from a source.
func (b *budget) left(from source) int { return b.limits[from] - int(b.used.Used()) }

func (b *budget) share() int { return max(minShare, b.left(history)/shareDivisor) }

// room returns what is left of the stream's share.
func (a *account) room() int {
	a.budget.mu.Lock()
	defer a.budget.mu.Unlock()
	return a.roomLocked()
}

func (a *account) roomLocked() int {
	room := a.budget.share() - a.held
	a.full = a.full || room <= 0
	return room
}

// wantsHistory reports whether it is worth reading history for the stream.
func (a *account) wantsHistory() bool {
	a.budget.mu.Lock()
	defer a.budget.mu.Unlock()
	_, refused := a.budget.waiting[history][a]
	return !refused && a.roomLocked() > 0
}

// reserve counts a batch, unless it needs much new memory and none is left.
func (a *account) reserve(next *batch, from source) bool {
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	left := b.left(from)
	if from == history && a.reads {
		left += b.limits[history] / 2
	}
	if left <= 0 && next.newBytes() > smallBytes {
		b.waiting[from][a] = struct{}{}
		return false
	}
	a.count(next)
	return true
}

// force counts a batch whose memory is in use whatever the budget says.
func (a *account) force(next *batch) {
	a.budget.mu.Lock()
	defer a.budget.mu.Unlock()
	a.count(next)
}

func (b *batch) newBytes() int {
	bytes := b.ownBytes
	for _, c := range b.charges {
		if c.holders == 0 {
			bytes += c.bytes
		}
	}
	return bytes
}

func (a *account) count(next *batch) {
	next.users.Store(1)
	a.batches[next] = struct{}{}
	a.budget.used.Force(next.newBytes())
	a.held += next.ownBytes
	for _, c := range next.charges {
		c.holders++
		a.held += c.bytes
	}
}

// release ends one use of a batch. The last gives its memory back.
func (a *account) release(done *batch) {
	if done.users.Add(-1) > 0 {
		return
	}
	a.budget.mu.Lock()
	defer a.budget.mu.Unlock()
	if _, counted := a.batches[done]; counted {
		before := a.held
		a.uncount(done)
		a.reads = a.reads || before-a.held > provenBytes
	}
}

func (a *account) uncount(done *batch) {
	b := a.budget
	delete(a.batches, done)
	a.held -= done.ownBytes
	for _, c := range done.charges {
		c.holders--
		a.held -= c.bytes
	}
	b.used.Release(done.newBytes())
	if a.full {
		a.full = false
		a.wake.Raise()
	}
	for from, waiting := range b.waiting {
		if len(waiting) > 0 && b.left(source(from)) > 0 {
			for other := range waiting {
				other.wake.Raise()
			}
			clear(waiting)
		}
	}
}

// close gives back all that the stream holds, since gRPC does not report the
// buffers that it drops with a connection.
func (a *account) close() {
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	for held := range a.batches {
		a.uncount(held)
	}
	delete(b.accounts, a)
	for _, waiting := range b.waiting {
		delete(waiting, a)
	}
}

// started is the origin of [account.moved], which makes that monotonic.
var started = time.Now()

// noteBuffers records that gRPC has been given buffers, or has written some.
func (a *account) noteBuffers(delta int64) {
	a.moved.Store(int64(time.Since(started)))
	a.unwritten.Add(delta)
}

func (a *account) stalledFor(timeout time.Duration) bool {
	return a.unwritten.Load() > 0 && time.Since(started)-time.Duration(a.moved.Load()) >= timeout
}

// disconnectStalled makes room if a stream waits for it. It ends streams whose
// clients have read nothing for the timeout, those that hold the most first.
func (b *budget) disconnectStalled(timeout time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.waiting[newEvents])+len(b.waiting[history]) == 0 {
		return
	}
	var stalled []*account
	for a := range b.accounts {
		if a.held > 0 && a.stalledFor(timeout) {
			stalled = append(stalled, a)
		}
	}
	slices.SortFunc(stalled, func(x, y *account) int { return cmp.Compare(y.held, x.held) })
	excess := b.limits[history]/2 - b.left(history)
	for _, a := range stalled {
		if excess <= 0 {
			break
		}
		a.disconnect()
		excess -= a.held
	}
}
