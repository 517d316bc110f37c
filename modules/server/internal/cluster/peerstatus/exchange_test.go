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
			Quota:  func() peerstatus.Quota { return peerstatus.Quota{} },
			Status: func() consensus.Status { return consensus.Status{Leader: c.ID("a")} },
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

func TestASampleStopsEarlyOnlyWithRoomToRewriteEverything(t *testing.T) {
	const rows, rowBytes = 100, 4 << 20
	for _, tc := range []struct {
		extent   peerstatus.Extent
		used     int64
		wantRows int64
	}{{peerstatus.Sample, 1, 4}, {peerstatus.Sample, math.MaxInt64, rows}, {peerstatus.Whole, 1, rows}} {
		c := membershiptest.Running(t, "3.7", "a")
		var e *peerstatus.Exchange
		surveyed := func() int64 { return e.Gather(t.Context())[c.ID("a")].Surveyed }
		e = peerstatus.New(peerstatus.Config{
			Self: membership.Identity{ID: c.ID("a")}, Members: c.Store, DataDir: t.TempDir(), Position: c.Position,
			Upgrade: func() upgrade.Status { return upgrade.Status{} },
			Status:  func() consensus.Status { return consensus.Status{} },
			Quota:   func() peerstatus.Quota { return peerstatus.Quota{UsedBytes: tc.used} },
			Estimate: func(_ context.Context, _, _ version.Version, next func(int) bool) (found schema.Estimate, _ error) {
				for found.Rewritten.Rows < rows && next(rowBytes) {
					if found.Rewritten.Rows++; surveyed() != found.Rewritten.Rows*rowBytes {
						t.Errorf("%d bytes are reported after %d rows", surveyed(), found.Rewritten.Rows)
					}
				}
				return found, nil
			},
		})
		got := e.Survey(t.Context(), version.MustParse("3.5"), tc.extent)[c.ID("a")]
		if got.Rewritten.Rows != tc.wantRows || surveyed() != 0 {
			t.Errorf("%+v: read %d rows, and still reports %d bytes", tc, got.Rewritten.Rows, surveyed())
		}
	}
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
