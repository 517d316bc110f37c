package faults

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/internal/load"
	"github.com/rungkv/rung/modules/server/admin"
)

// Runner performs steps on one cluster under load.
//
// An action and its faults run side by side. The action does what a patient
// operator would: it repeats a call until the cluster takes it. The load, which
// is what the checkers judge, repeats nothing.
type Runner struct {
	Cluster *cluster.Cluster
	Disks   *Disks
	Load    *load.Load

	world World
	plan  Plan
	// store is nil unless the plan has a [Backup].
	store *store
	// random belongs to the actions.
	random *rand.Rand
	// loads counts those that have been started.
	loads int
	// history is that of the latest to have been finished.
	history *load.History
	// kept and gone are the appends of earlier loads that the cluster must have, and must not.
	kept, gone []load.Operation
	// release is the one on which the cluster last settled.
	release cluster.Release
	// hurries says that the present step is calm, so that each stop is to meet writes in flight.
	hurries bool
	// calm holds the spans of the present load in which no request may fail.
	calm []load.Span

	processes
	links
}

// writesPerStep is how many writes the load completes between two steps.
const writesPerStep = 8

// do performs one step, and checks that the cluster is well after it.
func (r *Runner) do(ctx context.Context, step Step) error {
	ctx, cancel := r.plan.bounded(ctx)
	defer cancel()
	subject, err := r.choose(ctx, step.Member)
	if err != nil {
		return err
	}
	// The step would otherwise always begin just after a write.
	sleep(ctx, time.Duration(r.random.Int64N(int64(r.plan.Load.Interval)+1)))
	began := r.Load.Elapsed()
	// No fault of the store may fail a request.
	faulty := slices.ContainsFunc(step.Faults, func(f Fault) bool { return !f.hitsStore() })
	// A member that is sent a snapshot cannot tell its clients what became of their writes.
	calm := step.Action.planned() && !faulty && step.Then == nil && len(r.members()) >= 3 && !r.plan.ShortLog
	r.hurries = calm
	var leftDown *cluster.Member
	if step.Then != nil {
		if leftDown, err = r.choose(ctx, step.Then.Victim); err != nil {
			return err
		}
	}
	if err := r.perform(ctx, step, subject); err != nil {
		return err
	}
	if step.Then != nil {
		if err := r.outlast(ctx, *step.Then, leftDown); err != nil {
			return err
		}
	}
	if err := r.awaitWell(ctx, step.Settles); err != nil {
		return err
	}
	r.release = cmp.Or(step.Settles, r.release)
	if calm {
		r.calm = append(r.calm, load.Span{From: began, To: r.Load.Elapsed()})
	}
	return nil
}

// during runs an action beside faults. It returns once they are mended and every member
// has been started again.
func (r *Runner) during(ctx context.Context, faults []Fault, action func(context.Context) error) error {
	victims, err := r.aim(ctx, faults)
	if err != nil {
		return err
	}
	both, giveUp := context.WithCancel(ctx)
	defer giveUp()
	acted, before := make(chan struct{}), r.members()
	failures := make([]error, len(faults))
	var injecting sync.WaitGroup
	for i, f := range faults {
		injecting.Go(func() {
			victim := victims[i]
			if f.Victim == Joiner {
				victim = r.awaitJoiner(before, acted)
			}
			sleep(both, f.After)
			r.world.Logf("%s: %s", f.Kind, victim)
			if err := r.inject(both, f, victim, acted); err != nil {
				failures[i] = fmt.Errorf("%s of %s: %w", f.Kind, victim, err)
				giveUp()
			}
		})
	}
	if err = action(both); err != nil {
		giveUp()
	}
	close(acted)
	injecting.Wait()
	return errors.Join(errors.Join(failures...), err)
}

// aim chooses the victims, and arms the failpoints.
func (r *Runner) aim(ctx context.Context, faults []Fault) ([]*cluster.Member, error) {
	victims := make([]*cluster.Member, len(faults))
	for i, f := range faults {
		var err error
		if victims[i], err = r.choose(ctx, f.Victim); err == nil && f.Kind == Failpoint {
			err = victims[i].Arm(f.At)
		}
		if err != nil {
			return nil, err
		}
	}
	return victims, nil
}

// awaitJoiner returns the first new member to run, or the last of all if the action adds none.
func (r *Runner) awaitJoiner(before []*cluster.Member, acted <-chan struct{}) *cluster.Member {
	for {
		members := r.members()
		last := members[len(members)-1]
		if !slices.Contains(before, last) && last.Running() {
			return last
		}
		select {
		case <-acted:
			return last
		case <-time.After(time.Millisecond):
		}
	}
}

// choose takes the first member for the leader of a cluster that is stopped.
func (r *Runner) choose(ctx context.Context, pick Pick) (*cluster.Member, error) {
	if pick == Leader && len(r.Cluster.Running()) > 0 {
		if r.plan.Move != nil && r.plan.Move.InPlace {
			return r.Cluster.RungLeader(ctx)
		}
		return r.Cluster.Leader(ctx)
	}
	members := r.members()
	return members[int(max(pick, 0))%len(members)], nil
}

// members leaves out one that has been added and has no disk yet.
func (r *Runner) members() []*cluster.Member {
	return slices.DeleteFunc(r.Cluster.Members(), func(m *cluster.Member) bool { return r.Disks.Of(m) == nil })
}

// startingWith returns the given member, even if it has been removed, and then the others in turn.
func (r *Runner) startingWith(first *cluster.Member) []*cluster.Member {
	members := r.members()
	i := slices.Index(members, first)
	return slices.Concat([]*cluster.Member{first}, members[i+1:], members[:max(i, 0)])
}

// after returns the next member, which in a cluster of one is the same.
func (r *Runner) after(m *cluster.Member) *cluster.Member {
	members := r.startingWith(m)
	return members[1%len(members)]
}

// call repeats a request until it succeeds.
func (r *Runner) call(ctx context.Context, what string, request func(context.Context, *clientv3.Client) error) error {
	return r.Cluster.Await(ctx, what, func(ctx context.Context) error {
		client, err := r.Cluster.Client(ctx)
		if err != nil {
			return err
		}
		return request(ctx, client)
	})
}

func (r *Runner) steer(ctx context.Context, what string, request func(admin.Service, context.Context) error) error {
	return r.call(ctx, what, func(ctx context.Context, client *clientv3.Client) error {
		return request(admin.NewClient(client.ActiveConnection()), ctx)
	})
}

// awaitStatus waits for an up-to-date status of which something holds.
func (r *Runner) awaitStatus(ctx context.Context, what string, holds func(*admin.Status) bool) error {
	return r.steer(ctx, what, func(service admin.Service, ctx context.Context) error {
		status, err := service.Status(ctx)
		if err == nil && (!status.Quorum || !holds(status)) {
			err = fmt.Errorf("%+v", *status)
		}
		return err
	})
}

// sleep waits for a delay or a duration that the plan gives.
func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

// unless returns err if it is none of the others.
func unless(err error, others ...error) error {
	if slices.ContainsFunc(others, func(other error) bool { return errors.Is(err, other) }) {
		return nil
	}
	return err
}
