package watch

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func TestWatcherLimits(t *testing.T) {
	bounds := defaultLimits
	bounds.stream, bounds.member = watcherCount{2, 100}, watcherCount{3, 150}
	const (
		streamFull = "#-1 @1 created canceled: etcdserver: too many requests: a stream may have 2 watchers, with 100 bytes of keys"
		memberFull = "#-1 @1 created canceled: etcdserver: too many requests: a member may have 3 watchers, with 150 bytes of keys"
	)
	f := newLimitedFixture(t, Config{}, bounds)
	first, second := f.connect(), f.connect()
	for range 3 {
		first.create("a", "", &create{})
	}
	first.expect("#0 @1 created", "#1 @1 created", streamFull)
	second.create("a", "", &create{})
	second.create("a", "", &create{})
	second.expect("#0 @1 created", memberFull)

	first.cancel(0)
	first.cancel(1)
	first.create(strings.Repeat("k", 80), "", &create{})
	first.create("a", "", &create{})
	first.expect("#0 @1 canceled", "#1 @1 canceled", "#2 @1 created", streamFull)
	second.create("a", "", &create{})
	second.expect(memberFull)
	f.apply("a=1")
	second.expect("#0 @2 2:a=1")

	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(f.service.Collectors()...)
	families, err := registry.Gather()
	check(t, err)
	refused := 0.0
	for _, family := range families {
		for _, series := range family.Metric {
			if family.GetName() == "rung_limit_refused_total" {
				refused += series.Counter.GetValue()
			}
		}
	}
	if refused != 2 {
		t.Errorf("the metrics count %v refusals by the member's limits", refused)
	}
}

func liveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the first leaves what pools hold
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// The heap is measured, so that memory which the budget does not know of counts.
func TestStalledStreamsHaveABoundAndHarmNobody(t *testing.T) {
	const streams, writes, valueBytes = 100, 200, 100 << 10
	for name, fromHistory := range map[string]bool{"new events": false, "history": true} {
		t.Run(name, func(t *testing.T) {
			bounds := defaultLimits
			bounds.queuedBytes = 4 << 20
			f, value := newLimitedFixture(t, Config{}, bounds), strings.Repeat("v", valueBytes/2)
			reader := f.connect()
			reader.create("a", "c", &create{})
			reader.next()
			write := func(count int) {
				for range count {
					f.apply("a=" + value + " b=" + value)
					check(t, follow(reader, []int64{f.store.Revision()}, f.store.Revision()))
				}
			}
			before, start := liveHeap(), int64(0)
			if fromHistory {
				write(writes)
				start = 2
			}
			var stalled client
			for range streams {
				stalled = f.connect()
				stalled.create("a", "c", &create{StartRevision: start})
				stalled.next()
			}
			write(writes)
			eventually(t, "every stalled stream has all that it will get", func() bool {
				f.service.budget.mu.Lock()
				defer f.service.budget.mu.Unlock()
				full := 0
				for a := range f.service.budget.accounts {
					if a.full || !fromHistory && a.held > 0 {
						full++
					}
				}
				return full >= streams
			})

			// The clients' windows, and the store, are in this process too.
			const elsewhere = streams*128<<10 + 4<<20
			held, counted := liveHeap()-before, int(f.service.budget.used.Used())
			_, queued := f.service.dispatcher.usage()
			if counted == 0 || counted > bounds.sendingBytes/2 || int(queued) > bounds.queuedBytes || held > counted+int(queued)+elsewhere {
				t.Errorf("the heap has grown by %d bytes; the budget counts %d, and the queues %d", held, counted, queued)
			}
			if !fromHistory && counted > 4<<20 {
				t.Errorf("streams that stalled on the same events hold %d bytes", counted)
			}
			if slow := f.service.Stats().SlowWatchers; slow != streams {
				t.Errorf("%d watchers are unsynced", slow)
			}

			stalled.askProgress()
			check(t, follow(stalled, []int64{2}, f.store.Revision()))
			stalled.expect(fmt.Sprintf("#-1 @%d", f.store.Revision()))
		})
	}
}

func TestBudgetIsGivenBackOnceWritten(t *testing.T) {
	f := newFixture(t, Config{})
	c := f.connect()
	c.create("a", "", &create{})
	c.next()
	f.apply("a=" + strings.Repeat("v", 1<<20))
	eventually(t, "gRPC has the event", func() bool { return f.service.Stats().EventsSent == 1 })
	if used := f.service.budget.used.Used(); used < 1<<20 {
		t.Errorf("the budget counts %d bytes of an event that is not read", used)
	}
	c.next()
	eventually(t, "the budget is empty", func() bool { return f.service.budget.used.Used() == 0 })
}

func TestStalledStreamIsDisconnectedOnlyWhenAnotherWaits(t *testing.T) {
	bounds := defaultLimits
	bounds.sendingBytes, bounds.stallTimeout = 1<<20, patience
	f, large := newLimitedFixture(t, Config{}, bounds), strings.Repeat("v", 1<<20)
	stalled, reader := f.connectApart(), f.connect()
	stalled.create("a", "", &create{})
	reader.create("b", "", &create{})
	stalled.next()
	reader.next()
	f.apply("a=" + large)
	eventually(t, "gRPC has the event", func() bool { return f.service.Stats().EventsSent == 1 })

	f.apply("b=1")
	reader.expect("#0 @3 3:b=1")
	budget := f.service.budget
	budget.disconnectStalled(0) // nobody waits

	f.apply("b=" + large)
	eventually(t, "the reader waits, with all its responses written", func() bool {
		budget.mu.Lock()
		defer budget.mu.Unlock()
		for a := range budget.waiting[newEvents] {
			return a.held == 0
		}
		return false
	})
	budget.disconnectStalled(patience) // it has not been stalled for that long
	if used := budget.used.Used(); used > 3<<20 || f.service.Stats().Streams != 2 {
		t.Fatalf("the budget counts %d bytes for %d streams", used, f.service.Stats().Streams)
	}
	budget.disconnectStalled(0)
	reader.expect("#0 @4 4:b=vvv")
	if _, err := stalled.Recv(); status.Code(err) != codes.Unavailable || f.service.disconnected.Load() != 1 {
		t.Errorf("the stalled stream got %v, and %d were disconnected", err, f.service.disconnected.Load())
	}
}

func TestStreamThatReadsGetsHistoryWhileOthersWait(t *testing.T) {
	const large = 1 << 20
	b := newBudget(8 * large)
	reader, stalled, unknown := b.open(nil, nil), b.open(nil, nil), b.open(nil, nil)
	written := &batch{ownBytes: large}
	reader.force(written)
	reader.release(written)
	stalled.force(&batch{ownBytes: 4 * large})
	reserve := func(a *account, from source) bool { return a.reserve(&batch{ownBytes: large}, from) }
	got := []bool{reserve(unknown, history), reserve(reader, history), reserve(reader, history), reserve(reader, history), reserve(unknown, newEvents)}
	if want := []bool{false, true, true, false, true}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestRevisionLargerThanEveryLimitArrivesWhole(t *testing.T) {
	bounds := defaultLimits
	bounds.queuedBytes, bounds.sendingBytes = 64<<10, 64<<10
	f := newLimitedFixture(t, Config{}, bounds)
	c := f.connect()
	c.create("k", "l", &create{})
	c.next()
	var puts []string
	for n := range 2000 {
		puts = append(puts, fmt.Sprintf("k%d=v", n))
	}
	f.apply(strings.Join(puts, " "))
	if got := len(c.next().Events); got != len(puts) {
		t.Errorf("got %d events", got)
	}
	f.apply("k=1")
	c.expect("#0 @3 3:k=1")
}
