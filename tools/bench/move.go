package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/rungkv/rung/internal/check"
	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/internal/load"
	"github.com/rungkv/rung/modules/server/admin"
)

// movedValueSize is about that of a Pod.
const movedValueSize = 4000

// overAndBack fills etcd with random values, and moves it to the system and back under
// 8 writers that each send up to 100 requests a second and never retry.
func overAndBack(size string, megabytes int) func(context.Context, *rig) error {
	return func(ctx context.Context, r *rig) (err error) {
		m := &moveTrial{rig: r, name: "Move of " + size + ": "}
		if err := r.fill(ctx, megabytes*1_000_000/movedValueSize, func(int) string { return randomValue(movedValueSize) }); err != nil {
			return err
		}
		if m.target, err = r.newFollower(); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, m.target.Close()) }()
		if m.load, err = load.Start(ctx, load.Config{Client: m.clients.Configure(r.ClientConfig()), Writers: 8}); err != nil {
			return err
		}
		defer m.load.Close()
		return m.run(ctx)
	}
}

// newFollower prepares a cluster of the system that will follow the rig's etcd.
// The caller starts and closes it.
func (r *rig) newFollower() (*cluster.Cluster, error) {
	binary, err := r.system.binaries.Release("3.7")
	if err != nil {
		return nil, err
	}
	flags, err := r.FollowFlags()
	if err != nil {
		return nil, err
	}
	return cluster.New(cluster.Config{
		Dir: filepath.Join(r.Dir(), "target"), Flags: append(flags, quotaFlag),
		Members: slices.Repeat([]cluster.Settings{{Binary: binary, Backend: r.system.backend, Consensus: r.system.consensus}}, r.trial.members),
	})
}

type moveTrial struct {
	*rig
	name    string
	target  *cluster.Cluster
	load    *load.Load
	clients load.Switch
}

func (m *moveTrial) run(ctx context.Context) error {
	watched, memory := startMonitor(ctx, m.target, m.options.memoryCapMiB)
	err := m.timed(m.name+"start to serving the copy", func() error { return m.target.StartFollowing(watched) })
	m.record(m.name+"largest member's peak anonymous memory while seeding, MiB", memory.sample().peakMiB)
	if err := errors.Join(memory.close(), err); err != nil {
		return err
	}
	for _, stage := range []func() error{
		func() error { return m.clients.To(ctx, m.load, m.target.Endpoints()...) },
		func() error { return m.step(ctx, admin.MoveCutover) },
		func() error { return m.step(ctx, admin.MoveBack) },
		func() error { return m.clients.To(ctx, m.load, m.Endpoints()...) },
	} {
		if err := errors.Join(stage(), m.load.AwaitWrites(ctx, 1000)); err != nil {
			return err
		}
	}

	_, err = m.finish(ctx)
	return err
}

// finish ends the load, records its figures, and checks its history.
func (m *moveTrial) finish(ctx context.Context) (*load.History, error) {
	history, err := m.load.Stop(ctx)
	if err != nil {
		return nil, err
	}
	summary := history.Summary()
	m.recordAs(total, m.name+"requests", float64(len(history.Operations)))
	m.recordAs(total, m.name+"failed requests", float64(summary.Failed+summary.Unknown))
	m.record(m.name+"slowest request, ms", milliseconds(summary.Slowest))
	m.recordAs(worst, m.name+"slowest request of all, ms", milliseconds(summary.Slowest))
	return history, check.History(history)
}

func (m *moveTrial) step(ctx context.Context, step admin.MoveStep) error {
	client, err := m.target.Client(ctx)
	if err != nil {
		return err
	}
	return m.timed(m.name+string(step)+" with its checks", func() error {
		report, err := admin.NewClient(client.ActiveConnection()).Move(ctx, admin.MoveRequest{Step: step})
		if err != nil {
			return err
		}
		if !report.Done {
			return errors.New(strings.Join(report.Blockers, "; "))
		}
		if step != admin.MoveFinalize {
			m.record(fmt.Sprintf("%swrites held by %s, ms", m.name, step), milliseconds(report.Held))
		}
		return nil
	})
}
