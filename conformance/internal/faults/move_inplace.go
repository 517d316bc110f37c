package faults

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/rungkv/rung/internal/check"
	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/modules/server/admin"
)

// inPlaceActions are those that need no second cluster, and no way to the source but through Rung.
var inPlaceActions = []MoveAction{Seed, CarryOn, CutOver, CutOverUnpromised, GoBack, FinalizeMove, CompactBoth, ChangeUsers}

// InPlaceOf makes a move one that swaps the members of a release of etcd to Rung. It drops the
// steps that need two clusters. etcd has no simulated disk, so a fault of a disk becomes a kill,
// and a fault of the source a [KillEtcd].
func (p *Plan) InPlaceOf(etcd cluster.Release) {
	m := p.Move
	m.InPlace, m.Source = true, MoveSource{Members: p.Members, Etcd: true, Release: etcd, Kilobytes: m.Source.Kilobytes}
	p.Start, p.Flags, p.ShortLog = m.Newest, nil, false
	at, all := unseeded, m.Steps
	m.Steps = nil
	for _, step := range all {
		if step.Outage != nil {
			step.Outage = &Outage{At: step.Outage.At, Lasts: step.Outage.Lasts}
		}
		next, possible := step.after(at)
		if !possible || !slices.Contains(inPlaceActions, step.Action) {
			continue
		}
		step.OnRung, step.OnSource, step.Cut = withoutDisks(step), nil, nil
		if step.Action == CutOver {
			// In place it does not look for clients first, which the times allow for.
			step.Cancelled %= p.lookingForClients()
			for i := range step.OnRung {
				step.OnRung[i].After %= p.lookingForClients()
			}
		}
		at, m.Steps = next, append(m.Steps, step)
	}
}

func withoutDisks(step MoveStep) (faults []Fault) {
	for _, f := range step.OnRung {
		if f.Kind == Blackout {
			f.Kind = KillAll
		} else if !slices.Contains(slices.Concat(partitions, []Kind{KillAll, KillEtcd, Failpoint, Pause}), f.Kind) {
			f.Kind, f.By = Kill, 0
		}
		f.LosesPower, f.Keeps = false, ""
		faults = append(faults, f)
	}
	for _, f := range step.OnSource {
		faults = append(faults, Fault{Kind: KillEtcd, Victim: max(f.Victim, 0), After: f.After})
	}
	return faults
}

// swapIn starts Rung on the members that are down or run etcd. It does not wait for the last.
func (m *mover) swapIn(ctx context.Context) error {
	for _, member := range m.rung.Cluster.Members() {
		if member.Binary == m.etcd.Binary {
			if err := m.rung.Cluster.AwaitReady(ctx); err != nil {
				return err
			}
			if err := member.Stop(ctx); err != nil {
				return err
			}
			binary, err := m.world.Builds.For(member.Name, m.plan.Start)
			if err != nil {
				return err
			}
			member.Install(cluster.Settings{Binary: binary, Backend: m.plan.Backend, Consensus: m.plan.Consensus})
		}
		if !member.Running() {
			if err := member.Start(); err != nil {
				return err
			}
		}
	}
	return nil
}

// leaveOneServer ends a replacement with only the side that decides, so that the last checks
// are of that side's own data.
func (m *mover) leaveOneServer(ctx context.Context) error {
	err := m.awaitStatus(ctx, "every node to be free to leave", func(s *admin.MoveStatus) (bool, error) {
		return m.at == finalized || !slices.ContainsFunc(s.Nodes, func(n admin.Node) bool { return !n.CanSwapBack }), nil
	})
	if err != nil {
		return err
	}
	m.load.SetPlainEtcd(m.at != finalized)
	for _, member := range m.rung.Cluster.Members() {
		server, what := m.etcd, "swapping %s back: %w"
		if m.at == finalized {
			server, what = member.Settings, "restarting %s: %w"
		}
		if err := member.Swap(ctx, server); err != nil {
			return fmt.Errorf(what, member, err)
		}
		err := m.rung.Cluster.Await(ctx, "member "+member.Name+" to run one server", func(context.Context) error {
			if member.Child() != 0 {
				return errors.New("it runs etcd under Rung")
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// finishInPlace is finish for a replacement in place, in which every client is always served.
func (m *mover) finishInPlace(ctx context.Context) error {
	c := m.rung.Cluster
	return inOrder(ctx, m.leaveOneServer, m.stopLoad, func(ctx context.Context) error { return m.stray.checkKept(ctx, c) },
		m.awaitAccounts, m.rung.expectNoAlarm, func(ctx context.Context) error { return check.Agreement(ctx, c) })
}
