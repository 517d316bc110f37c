package handover

import (
	"context"
	"testing"

	"github.com/rungkv/rung/modules/server/internal/state/move"
)

// This file adds a node to the model, for a source that is replaced in place. The nodes are
// alike, and each step needs all of them, so one stands for all. A call that it passes
// through, or that plain etcd takes there, is one of the direct writes.

// view is the part of the state on which a node's route depends.
type view struct {
	phaseNumber uint8
	key         key
	closed      bool
}

type node struct {
	// applied trails the log, and durable is what a crash leaves of it.
	applied, durable view
	barred           bool
}

func (r *replica) view() view { return view{r.phaseNumber, r.key, r.closed} }

func (v view) state() move.State {
	return (&replica{phaseNumber: v.phaseNumber, key: v.key, closed: v.closed}).state()
}

func (m *model) nodeEvents() []event {
	named := func(what string, run func(*world, *node) bool) event {
		return event{name: "the node " + what, run: func(w *world) bool {
			before := w.node
			return w.left.inPlace && run(w, &w.node) && w.node != before
		}}
	}
	return []event{
		named("catches up", func(w *world, n *node) bool { n.applied = w.log.view(); return true }),
		named("crashes", func(_ *world, n *node) bool { n.applied = n.durable; return true }),
		named("looks at etcd", func(w *world, _ *node) bool { m.align(w); return true }),
	}
}

func (m *model) align(w *world) {
	n := &w.node
	s, foundClosed := n.applied.state(), w.source.user == n.applied.key
	if m.flaw == ignoresKey && s.Phase == move.Following && !s.Closed {
		s.Key = ""
	}
	switch RouteOf(s, foundClosed, !foundClosed && m.flaw != needsQuorumToPass) {
	case ToEtcd:
		n.barred = false
	case ToRung:
		m.bar(n)
	case AsBefore:
	}
}

func (m *model) bar(n *node) {
	if n.barred = true; m.flaw != barsBeforeSync {
		n.durable = n.applied
	}
}

func (f *fake) StopPassing(context.Context) error {
	if !f.w.left.inPlace {
		return nil
	}
	if f.w.node.applied = f.w.log.view(); !MayStopPassing(f.w.node.applied.state()) {
		return errRefused
	}
	f.m.bar(&f.w.node)
	return nil
}

// nodeViolation leaves out an abandon, in which clients are refused on either route.
func (m *model) nodeViolation(w *world) violation {
	if !w.left.inPlace {
		return ""
	}
	if !w.node.barred && w.source.shut && !w.abandoning {
		return passedToClosed
	}
	// Without a quorum the node learns nothing more from the log.
	alone := *w
	if m.align(&alone); w.abandoned && w.node.applied.closed && alone.node.barred {
		return staysBarred
	}
	alone.node.applied = w.log.view()
	if m.align(&alone); w.log.state().SourceOpen() && alone.node.barred {
		return staysBarred
	}
	return ""
}

func TestPlantedFaultsOfANodeAreFound(t *testing.T) {
	over := budget{cutOvers: 1, inPlace: true}
	for _, c := range []struct {
		flaw   flaw
		edit   edit
		budget budget
		want   violation
	}{
		{"a closing while calls pass through", drop("stop passing calls through"), over, passedToClosed},
		{"calls that pass through until the source is closed", swap("stop passing calls through", "close the source"), over, passedToClosed},
		{barsBeforeSync, drop(), over, passedToClosed},
		{ignoresKey, drop(), over, passedToClosed},
		{needsQuorumToPass, drop(), budget{cutOvers: 1, abandons: 1, inPlace: true}, staysBarred},
	} {
		t.Run(string(c.flaw), func(t *testing.T) {
			m := newModel(c.flaw)
			m.procedures[cuttingOver].Prepare = c.edit(append([]Step(nil), CutOver.Prepare...))
			expect(t, m, c.budget, c.want)
		})
	}
}
