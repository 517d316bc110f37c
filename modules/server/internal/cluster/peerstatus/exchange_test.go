package peerstatus_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/schema"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/modules/server/internal/cluster/peerstatus"
	"github.com/rungkv/rung/modules/server/internal/cluster/upgrade"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
	"github.com/rungkv/rung/modules/server/internal/state/membership/membershiptest"
)

// wires holds the handlers of the members that are up.
type wires map[consensus.ID]consensus.Handler

type transport struct {
	consensus.Transport
	self  consensus.ID
	wires wires
}

func (t transport) Serve(h consensus.Handler) func() {
	t.wires[t.self] = h
	return func() { delete(t.wires, t.self) }
}

func (t transport) Call(ctx context.Context, to consensus.ID, request []byte) ([]byte, error) {
	h, up := t.wires[to]
	if !up {
		return nil, consensus.ErrUnreachable
	}
	return h.Call(ctx, t.self, request)
}

// exchanges starts a, b and c, of which c is stuck at index 1. Member d is down.
func exchanges(t *testing.T) (*membershiptest.Cluster, wires, *peerstatus.Exchange) {
	c, w := membershiptest.Running(t, "3.7", "a", "b", "c", "d"), wires{}
	var e *peerstatus.Exchange
	for _, name := range []string{"c", "b", "a"} {
		e = peerstatus.New(peerstatus.Config{
			Self: membership.Identity{ID: c.ID(name), Backend: "memory"}, Members: c.Store,
			Transport: transport{self: c.ID(name), wires: w}, DataDir: t.TempDir(),
			Upgrade: func() upgrade.Status {
				return upgrade.Status{Progress: version.Progress{Storage: c.ClusterVersion()}}
			},
			RefusedFlag: func(version.Version) string { return "" },
			Quota:       func() peerstatus.Quota { return peerstatus.Quota{} },
			Backup:      func() *admin.BackupStatus { return nil },
			Status:      func() consensus.Status { return consensus.Status{Leader: c.ID("a")} },
			Position: func() consensus.Position {
				if name == "c" {
					return consensus.Position{Index: 1}
				}
				return c.Position()
			},
			Estimate: func(_ context.Context, from, to version.Version, _ func(int) bool) (schema.Estimate, error) {
				if name == "c" {
					return schema.Estimate{}, fmt.Errorf("bad row between %s and %s", from, to)
				}
				return schema.Estimate{DiskNeeded: 42}, nil
			},
		})
		e.Serve()
	}
	return c, w, e
}

func TestGatherAndSurveyLeaveOutWhoIsDown(t *testing.T) {
	c, _, e := exchanges(t)
	reports := e.Gather(t.Context())
	if r := reports[c.ID("c")]; len(reports) != 3 || r.Applied != 1 || r.Leader != c.ID("a") || r.Storage != c.ClusterVersion() || r.Backend != "memory" {
		t.Errorf("got %+v", reports)
	}
	surveys := e.Survey(t.Context(), version.MustParse("3.5"), peerstatus.Whole)
	if s := surveys[c.ID("b")]; len(surveys) != 3 || s.DiskNeeded != 42 || s.DiskFree == 0 || surveys[c.ID("c")].Failure != "bad row between 3.7.0 and 3.5.0" {
		t.Errorf("got %+v", surveys)
	}
}

// reader is a lone member whose data is 100 rows.
type reader struct {
	*peerstatus.Exchange
	id consensus.ID
}

// newReader takes perRow to read each row.
func newReader(t *testing.T, used int64, rowBytes int, perRow time.Duration) reader {
	c := membershiptest.Running(t, "3.7", "a")
	return reader{id: c.ID("a"), Exchange: peerstatus.New(peerstatus.Config{
		Self: membership.Identity{ID: c.ID("a")}, Members: c.Store, DataDir: t.TempDir(), Position: c.Position,
		Upgrade:     func() upgrade.Status { return upgrade.Status{} },
		Status:      func() consensus.Status { return consensus.Status{} },
		RefusedFlag: func(version.Version) string { return "" },
		Quota:       func() peerstatus.Quota { return peerstatus.Quota{UsedBytes: used} },
		Backup:      func() *admin.BackupStatus { return nil },
		Estimate: func(ctx context.Context, _, _ version.Version, next func(int) bool) (found schema.Estimate, _ error) {
			for ; found.Rewritten.Rows < 100 && ctx.Err() == nil && next(rowBytes); found.Rewritten.Rows++ {
				time.Sleep(perRow)
			}
			return found, ctx.Err()
		},
	})}
}

func (r reader) read(ctx context.Context, extent peerstatus.Extent) (rows int64, answered bool) {
	survey, answered := r.Survey(ctx, version.MustParse("3.5"), extent)[r.id]
	return survey.Rewritten.Rows, answered
}

func TestASampleStopsEarlyOnlyWithRoomToRewriteEverything(t *testing.T) {
	for _, tc := range []struct {
		extent   peerstatus.Extent
		used     int64
		rowBytes int
		wantRows int64
	}{
		{peerstatus.Sample, 1, 4 << 20, 4},
		{peerstatus.Sample, 1, 1, 10},
		{peerstatus.Sample, math.MaxInt64, 4 << 20, 100},
		{peerstatus.Whole, 1, 4 << 20, 100},
	} {
		synctest.Test(t, func(t *testing.T) {
			if rows, _ := newReader(t, tc.used, tc.rowBytes, time.Second/10).read(t.Context(), tc.extent); rows != tc.wantRows {
				t.Errorf("%+v: read %d rows", tc, rows)
			}
		})
	}
}

func TestALongSurveyShowsProgressDelaysNoSampleAndBlamesNoDataWhenStopped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newReader(t, 1, 1000, time.Minute)
		surveyed := func() int64 { return r.Gather(t.Context())[r.id].Surveyed }
		ctx, stop := context.WithCancel(t.Context())
		answered := make(chan bool)
		go func() {
			_, ok := r.read(ctx, peerstatus.Whole)
			answered <- ok
		}()
		time.Sleep(time.Second)
		if rows, _ := r.read(t.Context(), peerstatus.Sample); rows != 1 || surveyed() != 2000 {
			t.Errorf("a sample read %d rows, and the whole survey is at %d bytes", rows, surveyed())
		}
		if stop(); <-answered || surveyed() != 0 {
			t.Errorf("a stopped survey was answered, or still reports %d bytes", surveyed())
		}
	})
}

func TestTheSuccessorHasCaughtUp(t *testing.T) {
	c, w, e := exchanges(t)
	if got, err := e.Successor(t.Context()); err != nil || got != c.ID("b") {
		t.Errorf("got %s, %v; want %s", got, err, c.ID("b"))
	}
	delete(w, c.ID("b"))
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if got, err := e.Successor(ctx); !errors.Is(err, peerstatus.ErrNoSuccessor) {
		t.Errorf("with only a laggard left, got %s, %v", got, err)
	}
}

func TestAwaitAllOutwaitsAMemberThatStandsStill(t *testing.T) {
	const stalled = 7 * time.Second
	for _, tc := range []struct {
		dReturns bool
		// Member c has applied index 1, and no more.
		index consensus.Index
		want  time.Duration
	}{{true, 1, 3 * time.Second}, {false, 1, stalled}, {true, 2, stalled}} {
		synctest.Test(t, func(t *testing.T) {
			c, w, e := exchanges(t)
			began := time.Now()
			w[c.ID("d")] = consensus.Handler{Call: func(ctx context.Context, from consensus.ID, request []byte) ([]byte, error) {
				if !tc.dReturns || time.Since(began) < tc.want && tc.index == 1 {
					return nil, consensus.ErrUnreachable
				}
				return w[c.ID("b")].Call(ctx, from, request)
			}}
			e.AwaitAll(t.Context(), tc.index, stalled)
			if waited := time.Since(began); waited != tc.want {
				t.Errorf("%+v: waited %v of simulated time", tc, waited)
			}
		})
	}
}

func TestAMalformedRequestIsAnError(t *testing.T) {
	c, w, _ := exchanges(t)
	if _, err := w[c.ID("a")].Call(t.Context(), 1, []byte(`{"survey":"x"}`)); err == nil {
		t.Error("it was answered")
	}
}
