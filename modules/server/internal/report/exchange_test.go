package report_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/schema"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/cluster/upgrade"
	"github.com/rungkv/rung/modules/server/internal/report"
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
func exchanges(t *testing.T) (*membershiptest.Cluster, wires, *report.Exchange) {
	c, w := membershiptest.Running(t, "3.7", "a", "b", "c", "d"), wires{}
	var e *report.Exchange
	for _, name := range []string{"c", "b", "a"} {
		e = report.New(report.Config{
			Self: membership.Identity{ID: c.ID(name), Backend: "memory"}, Members: c.Store,
			Transport: transport{self: c.ID(name), wires: w}, DataDir: t.TempDir(),
			Standing: func() upgrade.Standing {
				return upgrade.Standing{Standing: version.Standing{Storage: c.ClusterVersion()}}
			},
			Status: func() consensus.Status { return consensus.Status{Leader: c.ID("a")} },
			Position: func() consensus.Position {
				if name == "c" {
					return consensus.Position{Index: 1}
				}
				return c.Position()
			},
			Estimate: func(_ context.Context, from, to version.Version) (schema.Estimate, error) {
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
	surveys := e.Survey(t.Context(), version.MustParse("3.5"))
	if s := surveys[c.ID("b")]; len(surveys) != 3 || s.DiskNeeded != 42 || s.DiskFree == 0 || surveys[c.ID("c")].Failure != "bad row between 3.7.0 and 3.5.0" {
		t.Errorf("got %+v", surveys)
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
	if got, err := e.Successor(ctx); !errors.Is(err, report.ErrNoSuccessor) {
		t.Errorf("with only a laggard left, got %s, %v", got, err)
	}
}

func TestAMalformedRequestIsAnError(t *testing.T) {
	c, w, _ := exchanges(t)
	if _, err := w[c.ID("a")].Call(t.Context(), 1, []byte(`{"survey":"x"}`)); err == nil {
		t.Error("it was answered")
	}
}
