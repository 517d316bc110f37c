package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/rungkv/rung/internal/check"
	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/internal/load"
	"github.com/rungkv/rung/modules/server/admin"
)

// passedThrough returns the workloads of a trial in which etcd decides.
func passedThrough(condition string) []workload {
	workloads := []workload{gets, puts}
	for i := range workloads {
		workloads[i].name += " passed through, " + condition
	}
	return workloads
}

// swapIn restarts each member of the rig's etcd on the system.
func (r *rig) swapIn(ctx context.Context) (err error) {
	rung := cluster.Settings{Etcd: r.Members()[0].Binary, Backend: r.system.backend, Consensus: r.system.consensus}
	if rung.Binary, err = r.system.binaries.Release("3.7"); err != nil {
		return err
	}
	members, err := r.LeaderLast(ctx)
	for i := 0; i < len(members) && err == nil; i++ {
		err = members[i].Swap(ctx, rung)
	}
	return err
}

// swapWithoutCopy adds a learner that never starts. Rung waits for it, and so only passes calls through.
func swapWithoutCopy(ctx context.Context, r *rig) error {
	address, err := r.SpareAddress()
	if err != nil {
		return err
	}
	// etcd refuses a new member until the others have been connected for some seconds.
	err = r.Await(ctx, "a learner to be added", func(ctx context.Context) error {
		return answered(r.client(0).MemberAddAsLearner(ctx, []string{"http://" + address}))
	})
	if err != nil {
		return err
	}
	r.afterTurn = func(ctx context.Context) error {
		status, err := r.Members()[0].RungStatus(ctx)
		if err == nil && status.Move.Phase != admin.MoveSwapping {
			err = fmt.Errorf("the phase is %s, and should be %s", status.Move.Phase, admin.MoveSwapping)
		}
		return err
	}
	return r.swapIn(ctx)
}

// swapAndFollow lets the copy catch up after each turn, so that it does not slow the next system's.
func swapAndFollow(ctx context.Context, r *rig) error {
	if err := r.swapIn(ctx); err != nil {
		return err
	}
	r.afterTurn = r.awaitLevel
	return r.AwaitCopy(ctx)
}

// awaitLevel waits until the copy has all that etcd has.
func (r *rig) awaitLevel(ctx context.Context) error {
	now, err := r.client(0).Get(ctx, key(0))
	if err != nil {
		return err
	}
	return r.Await(ctx, "the copy to catch up", func(ctx context.Context) error {
		status, err := r.Members()[0].RungStatus(ctx)
		if err == nil && (status.Move.Phase != admin.MoveFollowing || status.Move.Revision < now.Header.Revision) {
			err = fmt.Errorf("%+v", *status.Move)
		}
		return err
	})
}

// stepsInPlace takes 10 MB through each step under the load of [overAndBack], once all members run Rung.
func stepsInPlace(ctx context.Context, r *rig) (err error) {
	m := &moveTrial{rig: r, name: "In place, 10 MB: ", target: r.Cluster}
	if err := r.fill(ctx, 10_000_000/movedValueSize, func(int) string { return randomValue(movedValueSize) }); err != nil {
		return err
	}
	if err := swapAndFollow(ctx, r); err != nil {
		return err
	}
	if m.load, err = load.Start(ctx, load.Config{Client: r.ClientConfig(), Writers: 8}); err != nil {
		return err
	}
	defer m.load.Close()

	steps := []admin.MoveStep{admin.MoveCutover, admin.MoveBack, admin.MoveCutover, admin.MoveFinalize}
	spans := make([]load.Span, len(steps))
	for i, step := range steps {
		spans[i].From = m.load.Elapsed()
		// A step can leave work that slows the requests after it.
		if err := errors.Join(m.step(ctx, step), m.load.AwaitWrites(ctx, 1000)); err != nil {
			return err
		}
		spans[i].To = m.load.Elapsed()
	}
	history, err := m.finish(ctx)
	if err != nil {
		return err
	}
	for i, step := range steps {
		r.recordAs(worst, fmt.Sprintf("%sslowest request in %s, ms", m.name, step), milliseconds(history.Only(spans[i].Overlaps).Summary().Slowest))
	}
	return check.NoFailures(history)
}
