package tasks

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/cluster/proposer"
)

// The tests run on synctest's clock, so a sleep takes no time.

var errDown = errors.New("it is down")

type version struct {
	on      bool
	changed chan struct{}
}

// rig is a runner whose state is on or off.
type rig struct {
	Runner[bool]
	state atomic.Pointer[version]
	log   bytes.Buffer
}

func isOn(on bool) bool { return on }

func start(t *testing.T, on bool, tasks ...Task[bool]) *rig {
	r := new(rig)
	r.state.Store(&version{on, make(chan struct{})})
	r.Watch = func() (bool, <-chan struct{}) { v := r.state.Load(); return v.on, v.changed }
	r.Explain, r.Logger = error.Error, slog.New(slog.NewTextHandler(&r.log, nil))
	done := make(chan struct{})
	go func() { defer close(done); r.Run(t.Context(), tasks) }()
	t.Cleanup(func() { <-done })
	synctest.Wait()
	return r
}

func (r *rig) set(on bool) {
	close(r.state.Swap(&version{on, make(chan struct{})}).changed)
	synctest.Wait()
}

func TestATaskRunsOnlyDuringItsStates(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var running atomic.Bool
		r := start(t, false, Task[bool]{Name: "wait", During: isOn, Run: func(ctx context.Context, _ bool) error {
			running.Store(true)
			defer running.Store(false)
			<-ctx.Done()
			return ctx.Err()
		}})
		for _, on := range []bool{false, true, false, true} {
			if r.set(on); running.Load() != on {
				t.Fatalf("while the state is %t, running is not", on)
			}
		}
		if r.log.Len() > 0 {
			t.Errorf("the end of a state was logged as a failure: %s", &r.log)
		}
	})
}

func TestPausesDoubleAfterFailuresAndStartAgainAfterASuccess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const ms, longest = time.Millisecond, 100 * time.Millisecond
		runs := []struct {
			takes time.Duration
			err   error
			pause time.Duration
		}{
			{0, errDown, 20 * ms}, {0, errDown, 40 * ms}, {0, errDown, 80 * ms}, {0, errDown, longest},
			{0, nil, time.Second}, {0, errDown, 20 * ms}, {0, errDown, 40 * ms},
			// A run that has lasted was working until it failed.
			{2 * longest, errDown, 20 * ms},
		}
		began, results := make(chan struct{}), make(chan error)
		start(t, true, Task[bool]{Name: "try", During: isOn, Interval: time.Second, LongestPause: longest, Run: func(ctx context.Context, _ bool) error {
			began <- struct{}{}
			select {
			case err := <-results:
				return err
			case <-ctx.Done():
				return nil
			}
		}})
		<-began
		for i, run := range runs {
			time.Sleep(run.takes)
			results <- run.err
			ended := time.Now()
			if <-began; time.Since(ended) != run.pause {
				t.Errorf("the pause after run %d is %s, and not %s", i, time.Since(ended), run.pause)
			}
		}
	})
}

func TestWakeCutsAPauseShort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var runs atomic.Int32
		signal := wake.NewSignal()
		start(t, true, Task[bool]{During: isOn, Interval: time.Hour, Wake: signal, Run: func(context.Context, bool) error { runs.Add(1); return nil }})
		signal.Raise()
		if synctest.Wait(); runs.Load() != 2 {
			t.Fatalf("it ran %d times", runs.Load())
		}
	})
}

func TestAFailureIsKeptUntilItsTaskWorksOrEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mended atomic.Bool
		task := func(name Name, mendable bool) Task[bool] {
			return Task[bool]{Name: name, During: isOn, Interval: time.Second, LongestPause: time.Second, Run: func(context.Context, bool) error {
				if mendable && mended.Load() {
					return nil
				}
				return errDown
			}}
		}
		r := start(t, true, task("copy", true), task("poll", false))
		expect := func(want ...string) {
			t.Helper()
			time.Sleep(time.Minute)
			if synctest.Wait(); !slices.Equal(r.Problems(), want) {
				t.Fatalf("the problems are %q, and not %q", r.Problems(), want)
			}
		}
		expect("cannot copy: it is down")
		mended.Store(true)
		if expect("cannot poll: it is down"); r.Failing("copy") || !r.Failing("poll") {
			t.Error("Failing does not agree")
		}
		r.set(false)
		if expect(); strings.Count(r.log.String(), "\n") != 2 {
			t.Errorf("two failures were logged as:\n%s", &r.log)
		}
	})
}

func TestWhileLeadingLeadsOnceInEachOwnTermAfterABarrier(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const self, other = 1, 2
		var (
			leadership     proposer.Leadership
			passes         atomic.Bool
			terms, leading atomic.Int32
		)
		barrier := func(context.Context) error {
			if !passes.Load() {
				return errDown
			}
			return nil
		}
		go WhileLeading(t.Context(), self, &leadership, barrier, func(term context.Context) {
			terms.Add(1)
			leading.Add(1)
			defer leading.Add(-1)
			<-term.Done()
		})
		expect := func(wantTerms, wantLeading int32) {
			t.Helper()
			time.Sleep(time.Second)
			if synctest.Wait(); terms.Load() != wantTerms || leading.Load() != wantLeading {
				t.Fatalf("it has led %d terms and leads %d; want %d and %d", terms.Load(), leading.Load(), wantTerms, wantLeading)
			}
		}
		leadership.OnLeader(self, 1)
		expect(0, 0)
		passes.Store(true)
		expect(1, 1)
		leadership.OnLeader(other, 2)
		expect(1, 0)
		leadership.OnLeader(self, 3)
		expect(2, 1)
		leadership.OnLeader(self, 4)
		expect(3, 1)
	})
}
