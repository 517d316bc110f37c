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

	// processes is held to start, stop or kill a member, and guards the members'
	// Settings and the fields below.
	processes sync.Mutex
	// away counts the reasons for which a member is not to be started.
	away map[*cluster.Member]int
}

// Do performs one step, and returns once every member is back and ready.
func (r *Runner) Do(ctx context.Context, step Step) error {
	subject, err := r.choose(ctx, step.Member)
	if err != nil {
		return err
	}
	// A call that changes the members cannot be repeated, so it comes before the
	// fault, which then hits all that follows from it.
	if subject, err = r.changeMembers(ctx, step.Action, subject); err != nil {
		return err
	}
	victim := subject
	if step.Fault.Victim != step.Member || step.Action == Remove {
		if victim, err = r.choose(ctx, step.Fault.Victim); err != nil {
			return err
		}
	}
	if step.Fault.Kind == Failpoint {
		if err := victim.Arm(step.Fault.At); err != nil {
			return err
		}
	}

	both, giveUp := context.WithCancel(ctx)
	defer giveUp()
	acted, injected := make(chan struct{}), make(chan error, 1)
	go func() {
		err := r.inject(both, step.Fault, victim, acted)
		if err != nil {
			err = fmt.Errorf("%s of %s: %w", step.Fault.Kind, victim, err)
			giveUp()
		}
		injected <- err
	}()
	err = r.act(both, step, subject)
	close(acted)
	if err := errors.Join(<-injected, err); err != nil {
		return errors.Join(err, r.Cluster.Err())
	}
	return r.Cluster.AwaitReady(ctx)
}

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
