package faults

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/internal/load"
)

// Runner performs steps on a cluster that has proxies and is under load.
//
// An action and its fault run side by side. The action does what a patient
// operator would: it repeats a call until the cluster takes it. The load, which
// is what the checkers judge, repeats nothing.
type Runner struct {
	Cluster *cluster.Cluster
	Builds  Builds
	Load    *load.Load
	Disks   *Disks
	Seed    uint64
	// Logf is told what each fault turned out to hit.
	Logf func(format string, args ...any)

	world World
	plan  Plan
	// loads counts those that have been started.
	loads int

	// processes is held to start, stop or kill a member, and guards the members'
	// Settings and the fields below.
	processes sync.Mutex
	// away counts the reasons for which a member is not to be started.
	away map[*cluster.Member]int
}

// do performs one step, and returns once every member is back and the cluster is live.
func (r *Runner) do(ctx context.Context, step Step) error {
	ctx, cancel := r.plan.bounded(ctx)
	defer cancel()
	subject, err := r.choose(ctx, step.Member)
	if err != nil {
		return err
	}
	if subject, err = r.changeMembers(ctx, step.Action, subject); err != nil {
		return err
	}
	if err := r.during(ctx, step.Faults, func(ctx context.Context) error { return r.act(ctx, step, subject) }); err != nil {
		return err
	}
	if err := r.awaitLive(ctx); err != nil {
		return err
	}
	if step.Settles != "" {
		if err := r.Cluster.AwaitVersions(ctx, cluster.Versions{Cluster: step.Settles, Storage: step.Settles}); err != nil {
			return err
		}
	}
	return r.Load.AwaitWrites(ctx, writesPerStep)
}

// writesPerStep is how many writes the load completes between two steps.
const writesPerStep = 12

// during runs an action beside faults. It returns once they are mended and every member
// has been started again.
func (r *Runner) during(ctx context.Context, faults []Fault, action func(context.Context) error) error {
	victims := make([]*cluster.Member, len(faults))
	for i, f := range faults {
		var err error
		if victims[i], err = r.choose(ctx, f.Victim); err == nil && f.Kind == Failpoint {
			err = victims[i].Arm(f.At)
		}
		if err != nil {
			return err
		}
	}
	both, giveUp := context.WithCancel(ctx)
	defer giveUp()
	acted, failures := make(chan struct{}), make([]error, len(faults))
	var injecting sync.WaitGroup
	for i, f := range faults {
		injecting.Go(func() {
			if err := r.inject(both, f, victims[i], acted); err != nil {
				failures[i] = fmt.Errorf("%s of %s: %w", f.Kind, victims[i], err)
				giveUp()
			}
		})
	}
	err := action(both)
	close(acted)
	injecting.Wait()
	return errors.Join(errors.Join(failures...), err)
}

// awaitLive waits for all that a cluster owes once its faults have stopped.
func (r *Runner) awaitLive(ctx context.Context) error { return r.Cluster.AwaitReady(ctx) }

func (r *Runner) choose(ctx context.Context, pick Pick) (*cluster.Member, error) {
	if pick == Leader {
		return r.Cluster.Leader(ctx)
	}
	members := r.Cluster.Members()
	return members[int(pick)%len(members)], nil
}

// startingWith returns the members in turn, from the given one on.
func (r *Runner) startingWith(first *cluster.Member) []*cluster.Member {
	members := r.Cluster.Members()
	i := slices.Index(members, first)
	return slices.Concat(members[i:], members[:i])
}

// takeAway calls end, which stops the members, and keeps them from being
// started until bringBack.
func (r *Runner) takeAway(end func() error, members ...*cluster.Member) error {
	r.processes.Lock()
	defer r.processes.Unlock()
	if r.away == nil {
		r.away = map[*cluster.Member]int{}
	}
	for _, m := range members {
		r.away[m]++
	}
	return end()
}

func (r *Runner) bringBack(members ...*cluster.Member) error {
	r.processes.Lock()
	defer r.processes.Unlock()
	for _, m := range members {
		if r.away[m]--; r.away[m] > 0 {
			continue
		}
		if err := m.Start(); err != nil {
			return err
		}
	}
	return nil
}
