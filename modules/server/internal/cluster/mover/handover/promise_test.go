package handover

import (
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rungkv/rung/modules/server/internal/state/move"
)

// forwarding is a running forwarder, and a leader of its log.
type forwarding struct {
	*Forwarder
	t      *testing.T
	log    *memoryLog
	leader Attempt
}

func newForwarding(t *testing.T) *forwarding {
	log := newLog(move.Following)
	f := &forwarding{Forwarder: NewForwarder(1, log), t: t, log: log, leader: Attempt{Log: log}}
	go f.Run(t.Context())
	return f
}

func (f *forwarding) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

// send forwards a request that is answered when the result is called.
func (f *forwarding) send() (answer func()) {
	answered := make(chan struct{})
	go func() {
		if err := f.Forward(f.log.State(), func() error { <-answered; return nil }); err != nil {
			f.t.Error(err)
		}
	}()
	synctest.Wait()
	return func() { close(answered) }
}

func (f *forwarding) expectPromise(want bool) {
	f.t.Helper()
	time.Sleep(time.Second) // on synctest's clock
	if s := f.log.State(); slices.Contains(s.Promised, 1) != want {
		f.t.Fatalf("the state is %+v; want a promise: %t", s, want)
	}
}

func TestThePromiseWaitsForEveryAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newForwarding(t)
		first, second := f.send(), f.send()
		f.must(f.leader.beginCutOver(t.Context()))
		f.expectPromise(false)
		first()
		f.expectPromise(false)
		second()
		f.expectPromise(true)
	})
}

func TestARequestFromBeforeAnAbortHoldsUpTheNextPromise(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newForwarding(t)
		answer := f.send()
		f.must(f.leader.beginCutOver(t.Context()))
		f.expectPromise(false)
		f.must(f.leader.abort(t.Context()))
		f.must(f.leader.beginCutOver(t.Context()))
		f.expectPromise(false)
		answer()
		f.expectPromise(true)
	})
}

func TestAPromiseThatFailsIsMadeAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newForwarding(t)
		answer := f.send()
		f.must(f.leader.beginCutOver(t.Context()))
		f.log.setDown(true)
		answer()
		f.expectPromise(false)
		f.log.setDown(false)
		f.expectPromise(true)
	})
}

func TestNothingIsForwardedFromAStateThatIsOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newForwarding(t)
		expect := func(s move.State, want error) {
			t.Helper()
			if err := f.Forward(s, func() error { return errLost }); !errors.Is(err, want) {
				t.Errorf("from %+v: %v; want %v", s, err, want)
			}
		}
		before := f.log.State()
		expect(before, errLost)
		f.must(f.leader.beginCutOver(t.Context()))
		expect(before, ErrNotSent)
		expect(f.log.State(), ErrNotSent)
		f.expectPromise(true)
		f.must(f.leader.abort(t.Context()))
		expect(before, ErrNotSent)
		expect(f.log.State(), errLost)
	})
}

func TestTheLatestRevisionsAreRemembered(t *testing.T) {
	const last = 2*rememberedRevisions + 1
	f := NewForwarder(1, nil)
	for revision := range int64(last) {
		f.Made(revision + 1)
	}
	if made := f.MadeAfter(last - 2); !slices.Equal(made, []int64{last - 1, last}) {
		t.Errorf("the last two are %v", made)
	}
	if n := len(f.MadeAfter(0)); n < rememberedRevisions || n >= last {
		t.Errorf("it remembers %d of %d", n, last)
	}
}
