package faults

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/rungkv/rung/internal/check"
	"github.com/rungkv/rung/internal/load"
)

// writesPerMoveStep is how many writes the load completes between two steps.
const writesPerMoveStep = 6

// calm reports whether a plan has only steps that fail no request.
func (p Plan) calm() bool {
	gentle := []MoveAction{Seed, CarryOn, CutOver, GoBack, FinalizeMove, CompactBoth}
	return !slices.ContainsFunc(p.Move.Steps, func(s MoveStep) bool { return s.faulty() || !slices.Contains(gentle, s.Action) })
}

func (m *mover) startLoad(ctx context.Context, on *Runner) (err error) {
	// Two clusters handle each request, so the load is light.
	m.loads++
	config := load.Config{
		Seed: m.plan.Seed + uint64(m.loads), Prefix: fmt.Sprintf("/%d/", m.loads),
		Writers: 3, Watchers: 1, Leases: 1, ValueSize: 160, Interval: m.plan.Heartbeat * 3 / 2, PlainEtcd: m.plan.Move.InPlace,
	}
	m.clients, m.endpoints = &load.Switch{Dial: on.Cluster.Network().Dial}, on.Cluster.Endpoints()
	config.Client = m.clients.Configure(on.Cluster.ClientConfig())
	if !m.plan.calm() {
		// No outage may last longer, or the lease would rightly expire on the source.
		config.LeaseTTL = 600
	}
	if m.load, err = load.Start(ctx, config); err != nil {
		return err
	}
	return m.load.AwaitWrites(ctx, writesPerMoveStep)
}

// moveClients spreads the load over all members of the clusters.
func (m *mover) moveClients(ctx context.Context, to ...*Runner) error {
	var endpoints []string
	for _, r := range to {
		endpoints = append(endpoints, r.Cluster.Endpoints()...)
	}
	if m.load == nil || slices.Equal(endpoints, m.endpoints) {
		return nil
	}
	m.endpoints = endpoints
	return m.clients.To(ctx, m.load, endpoints...)
}

// stopLoad checks the load's history. That allows no loss, so it comes before a step that may lose writes.
func (m *mover) stopLoad(ctx context.Context) error {
	if m.load == nil {
		return nil
	}
	history, err := m.load.Stop(ctx)
	m.load.Close()
	m.load = nil
	if m.world.Saw(history); err != nil {
		return err
	}
	m.world.Logf("%s", history.Summary())
	// A snapshot hides the outcome of a write, and a token is refused by the other side.
	if m.plan.calm() && !m.plan.ShortLog && !m.plan.Auth && m.world.System != nil {
		err = check.NoFailures(history)
	}
	return errors.Join(check.History(history), err)
}

func (m *mover) startLedger(on *Runner, name string) (*Ledger, error) {
	l, err := StartLedger(on.Cluster.Members()[0], fmt.Sprintf("%s/%d/", name, len(m.ledgers)), 2*m.plan.Heartbeat)
	if err == nil {
		m.ledgers = append(m.ledgers, l)
	}
	return l, err
}

// retireStray stops the client on the source. Rung must keep what it has written so far.
func (m *mover) retireStray(context.Context) error {
	m.stray.Stop()
	m.owed = append(m.owed, m.stray)
	return m.stray.checkNotServed()
}

func (m *mover) replaceStray(context.Context) (err error) {
	m.stray, err = m.startLedger(m.source, "stray")
	return err
}
