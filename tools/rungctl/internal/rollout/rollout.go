// Package rollout moves a running cluster to another release, up or down, one
// member at a time.
//
// A run keeps to these rules:
//
//   - It changes nothing without holding [LockKey].
//   - The cluster version cannot rise while binaries are being replaced, so
//     until the run finalizes every member can be put back.
//   - It stops a member only when the quorum can spare it.
//   - It keeps no record. What remains to be done follows from the cluster's
//     state, so a run may be killed at any point and repeated.
package rollout

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/admin"
)

// DefaultPause outlasts gRPC's first wait before it redials a member. A faster
// roll could leave a client with no connection at all.
const DefaultPause = 1500 * time.Millisecond

// Options describe a run.
type Options struct {
	// Target is a release, such as 3.7.
	Target  version.Version
	Replace Replacer
	// BackupDir receives a snapshot before anything changes. Empty skips that.
	BackupDir string
	// DryRun stops after the plan.
	DryRun bool
	// KeepHold leaves the cluster version held at the end.
	KeepHold bool
	// MemberTimeout bounds the replacement of one member, its return, and each
	// other wait but that for the migrations.
	MemberTimeout time.Duration
	// Pause separates one member's return from the next one's stop.
	Pause time.Duration
	// RequestTimeout bounds one request.
	RequestTimeout time.Duration
	// Out receives the progress, which is redrawn in place if Live is set.
	Out  io.Writer
	Live bool
}

// run is one rollout in progress.
type run struct {
	Options
	client   *clientv3.Client
	admin    admin.Service
	progress *progress
	lock     *lock
	// changed holds the members that this run has touched, as they were before.
	changed []admin.Member
}

// Run performs a rollout. If ctx ends, it stops where it is and undoes nothing.
func Run(ctx context.Context, config clientv3.Config, options Options) error {
	client, err := connect(ctx, config)
	if err != nil {
		return err
	}
	defer func() { _ = client.Close() }()
	r := &run{Options: options, client: client, admin: admin.NewClient(client.ActiveConnection()), progress: newProgress(options.Out, options.Live)}
	defer r.progress.close()

	err = r.perform(ctx)
	if err != nil && ctx.Err() != nil {
		return errors.New("the rollout was interrupted; run the same command again to carry on")
	}
	return err
}

func (r *run) perform(ctx context.Context) error {
	start, err := r.observe(ctx)
	if err != nil {
		return err
	}
	r.useAllMembers(ctx, start)
	if !r.DryRun {
		if err := r.takeLock(ctx); err != nil {
			return err
		}
		defer r.lock.release(ctx)
		if start, err = r.observe(ctx); err != nil {
			return err
		}
	}

	p, err := makePlan(start, r.Target, r.KeepHold)
	if err != nil {
		return err
	}
	if len(p.steps()) > 0 {
		if err := r.prepare(ctx, p); err != nil {
			return err
		}
	}
	if r.DryRun {
		r.progress.printf("This was a dry run: nothing has changed.")
		return nil
	}

	if err := r.begin(ctx, p); err != nil {
		return err
	}
	if err := r.replaceAll(ctx, p.stopped); err != nil {
		if _, failed := errors.AsType[*memberFailure](err); failed && ctx.Err() == nil {
			return r.rollBack(ctx, start, p, err)
		}
		return err
	}
	return r.end(ctx, p)
}

func (r *run) takeLock(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, r.RequestTimeout+4*lockTTL*time.Second)
	defer cancel()
	r.progress.beginWait()
	var err error
	r.lock, err = acquire(ctx, r.client, "rollout to "+r.Target.Series(), func(holder string) {
		r.progress.waiting(fmt.Sprintf("the lock of %q expires within seconds if that run has died", holder))
	})
	if err != nil && !errors.Is(err, ErrLocked) {
		return fmt.Errorf("taking the rollout's lock, which needs a quorum: %w", err)
	}
	return err
}

// begin pins the cluster version, and waits until every binary can be replaced.
func (r *run) begin(ctx context.Context, p plan) error {
	var err error
	switch {
	case p.hold:
		err = r.change(ctx, "Holding the cluster version", r.admin.Hold)
	case p.downgrade:
		err = r.enableDowngrade(ctx)
	}
	if err != nil {
		return err
	}
	// A migration takes time in proportion to the data, so it has no limit.
	_, err = r.poll(ctx, func(s state) error { return s.replaceable(r.Target) })
	return err
}

// enableDowngrade has no time limit, as the server repeats the preflight.
func (r *run) enableDowngrade(ctx context.Context) error {
	if err := r.confirmLock(ctx); err != nil {
		return err
	}
	r.progress.printf("Enabling the downgrade to %s", r.Target.Series())
	verdict, err := r.admin.Downgrade(ctx, admin.DowngradeRequest{Target: r.Target.Series()})
	if err != nil {
		return fmt.Errorf("enabling the downgrade: %w", err)
	}
	return blockers(verdict)
}

func (r *run) end(ctx context.Context, p plan) error {
	if p.staysHeld {
		r.progress.printf("Every member runs %s, and the cluster version is held at %s. `rungctl finalize` ends the hold.",
			r.Target.Series(), p.heldAt().Series())
		return nil
	}
	if p.finalize {
		if err := r.change(ctx, "Finalizing", r.admin.Finalize); err != nil {
			return err
		}
	}
	if _, err := r.await(ctx, func(s state) error { return s.settled(r.Target) }); err != nil {
		return fmt.Errorf("every member was replaced, but %w; see `rungctl status`", err)
	}
	r.progress.printf("The cluster is at %s.", r.Target.Series())
	return nil
}

// change makes one change to the cluster's state, under the lock.
func (r *run) change(ctx context.Context, what string, request func(context.Context) error) error {
	if err := r.confirmLock(ctx); err != nil {
		return err
	}
	r.progress.printf("%s", what)
	ctx, cancel := context.WithTimeout(ctx, r.RequestTimeout)
	defer cancel()
	return request(ctx)
}

func (r *run) confirmLock(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, r.RequestTimeout)
	defer cancel()
	if err := r.lock.confirm(ctx); err != nil {
		return fmt.Errorf("confirming the rollout's lock: %w", err)
	}
	return nil
}
