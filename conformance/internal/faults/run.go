package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"time"

	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/internal/load"
)

// World is where a plan runs.
type World struct {
	// Dir receives a directory for each cluster. The caller removes it.
	Dir string
	// System is nil for real processes.
	System cluster.System
	Builds Builds
	// Etcd has the sources of moves from etcd.
	Etcd cluster.Binaries
	// Logf is told of each step, and of what each fault turned out to hit.
	Logf func(format string, args ...any)
	// Saw is given the history of each load, before that is checked.
	Saw func(*load.History)
}

// Run performs a plan and checks all that it promises. It leaves nothing running.
func Run(ctx context.Context, w World, p Plan) (err error) {
	if p.Move != nil {
		return runMove(ctx, w, p)
	}
	r, err := newRunner(w, p, "cluster", nil)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, r.close()) }()
	if err := r.start(ctx); err != nil {
		return err
	}
	if err := r.startLoad(ctx); err != nil {
		return err
	}
	for i, step := range p.Steps() {
		w.Logf("step %d: %s", i+1, step)
		if err := r.do(ctx, step); err != nil {
			return fmt.Errorf("step %d, %s: %w", i+1, step.Action, err)
		}
	}
	if err := r.finishLoad(ctx); err != nil {
		return err
	}
	ctx, cancel := p.bounded(ctx)
	defer cancel()
	return inOrder(ctx, r.checkEarlierLoads, r.expectNoAlarm, r.checkBackup)
}

// bounded returns the context for one step, or for one wait once the faults have stopped.
// A restore meets its faults twice.
func (p Plan) bounded(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, 2*time.Minute+p.heartbeats(600)+2*p.longestFault())
}

// newRunner prepares a cluster on simulated disks, and starts nothing. adjust, unless it is
// nil, changes what the plan makes of it. The caller must close the runner.
func newRunner(w World, p Plan, name string, adjust func(*cluster.Config)) (_ *Runner, err error) {
	config := cluster.Config{
		Dir: filepath.Join(w.Dir, name), Flags: p.flags(), Heartbeat: p.Heartbeat, TLS: p.TLS, Auth: p.Auth,
		System: w.System, Proxies: w.System == nil,
	}
	for i := range p.Members {
		settings := cluster.Settings{Name: fmt.Sprint("m", i+1), Backend: p.Backend, Consensus: p.Consensus}
		if i%2 == 1 && p.OtherBackend != "" {
			settings.Backend = p.OtherBackend
		}
		if settings.Binary, err = w.Builds.For(settings.Name, p.Start); err != nil {
			return nil, err
		}
		config.Members = append(config.Members, settings)
	}
	if adjust != nil {
		adjust(&config)
	}
	r := &Runner{Disks: &Disks{}, world: w, plan: p, random: rand.New(rand.NewPCG(p.Seed, 1)), release: p.Start}
	if p.Backup != nil {
		if r.store, err = newStore(w, p, &config); err != nil {
			return nil, err
		}
	}
	if r.Cluster, err = cluster.New(config); err != nil {
		return nil, errors.Join(err, r.store.close())
	}
	if err := errors.Join(r.Disks.Attach(r.Cluster.Members()...), r.prepareBackup()); err != nil {
		return nil, errors.Join(err, r.close())
	}
	return r, nil
}

// start starts the cluster, and waits until it has settled on the plan's first release.
func (r *Runner) start(ctx context.Context) error {
	ctx, cancel := r.plan.bounded(ctx)
	defer cancel()
	if err := r.Cluster.Start(ctx); err != nil {
		return err
	}
	return r.Cluster.AwaitVersions(ctx, cluster.Settled(r.plan.Start))
}

func (r *Runner) close() error {
	if r.Load != nil {
		r.Load.Close()
	}
	return errors.Join(r.store.close(), r.Disks.Close(), r.Cluster.Close())
}
