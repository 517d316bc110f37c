package faults

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/internal/load"
)

// restore takes a backup from a member under load, lets the load go on, and restores every
// member. The step's faults come twice: with the backup, and with the restore.
func (r *Runner) restore(ctx context.Context, step Step, from *cluster.Member) error {
	backup := filepath.Join(r.Cluster.Dir(), "backup.db")
	var saving load.Span
	err := r.during(ctx, step.Faults, func(ctx context.Context) error {
		sleep(ctx, time.Duration(r.random.Int64N(int64(r.plan.heartbeats(25)))))
		return r.Cluster.Await(ctx, "a backup", func(ctx context.Context) error {
			saving.From = r.Load.Elapsed()
			defer func() { saving.To = r.Load.Elapsed() }()
			return download(ctx, from, backup)
		})
	})
	if err := errors.Join(err, r.awaitLive(ctx)); err != nil {
		return err
	}
	lost, err := r.loseAll(ctx)
	if err != nil {
		return err
	}
	if err := r.restoreAll(ctx, step.Faults, backup); err != nil {
		return err
	}
	return r.resume(ctx, lost, func(op load.Operation) fate {
		return fate{kept: op.Wrote() && op.Return < saving.From, gone: op.Call > saving.To}
	})
}

// restoreFromStore lets the backup meet the step's faults, and then restores every member to some
// revision since the step began. The faults of members come again with the restore.
func (r *Runner) restoreFromStore(ctx context.Context, step Step) error {
	began, err := snapshotOf(ctx, r.Cluster)
	if err != nil {
		return err
	}
	if err := r.during(ctx, step.Faults, func(context.Context) error { return nil }); err != nil {
		return err
	}
	if err := errors.Join(r.awaitLive(ctx), r.awaitBackedUp(ctx, began.revision)); err != nil {
		return err
	}
	lost, err := r.loseAll(ctx)
	if err != nil {
		return err
	}
	sleep(ctx, r.plan.Heartbeat) // for the requests that are on their way
	all, err := r.timelines(ctx)
	if err != nil {
		return err
	}
	t := slices.MaxFunc(all, func(a, b timeline) int { return cmp.Compare(a.Newest.Revision, b.Newest.Revision) })
	if !t.has(max(began.revision, t.Oldest.Revision)) {
		return fmt.Errorf("the backup has lost revision %d: %+v", began.revision, all)
	}
	t.Oldest.Revision = max(began.revision, t.Oldest.Revision)
	revision := t.anyRevision(r.random)
	err = r.restoreAll(ctx, slices.DeleteFunc(slices.Clone(step.Faults), Fault.hitsStore),
		r.store.url, "--backup-key-file="+r.store.keyFile, t.flag(), fmt.Sprint("--to-revision=", revision))
	if err != nil {
		return err
	}
	return r.resume(ctx, lost, func(op load.Operation) fate {
		return fate{kept: op.Wrote() && op.Revision <= revision, gone: op.Wrote() && op.Revision > revision}
	})
}

// restoreAll wipes, restores and starts the members, which are kept away.
func (r *Runner) restoreAll(ctx context.Context, faults []Fault, from ...string) error {
	members := r.members()
	return r.during(ctx, faults, func(ctx context.Context) error {
		for _, m := range members {
			if err := r.inTurn(m, func() error { return r.wipe(m) }); err != nil {
				return err
			}
			args := slices.Concat([]string{"snapshot", "restore"}, from, m.IdentityFlags(),
				[]string{r.presentMembers(), "--backend=" + m.Backend, "--consensus=" + m.Consensus})
			if err := r.offline(ctx, m, m.Binary, args...); err != nil {
				return err
			}
		}
		return r.bringBack(members...)
	})
}

// putAllBack copies the directories of a cluster that is at rest, lets it go on, and returns to the copies.
func (r *Runner) putAllBack(ctx context.Context, step Step) error {
	if err := r.finishLoad(ctx); err != nil {
		return err
	}
	members, copied := r.members(), r.history.Operations
	err := r.whileAway(func() (err error) {
		err = r.stop(ctx, members...)
		for _, m := range members {
			err = errors.Join(err, saveCopy(m))
		}
		return err
	}, members...)
	if err != nil {
		return err
	}
	if err := r.awaitLive(ctx); err != nil {
		return err
	}
	if err := r.startLoad(ctx); err != nil {
		return err
	}
	lost, err := r.loseAll(ctx)
	for _, m := range members {
		err = errors.Join(err, r.useCopy(m))
	}
	if err != nil {
		return err
	}
	if err := r.during(ctx, step.Faults, func(context.Context) error { return r.bringBack(members...) }); err != nil {
		return err
	}
	later := map[string]bool{}
	for _, op := range lost {
		later[op.Key] = true
	}
	return r.resume(ctx, slices.Concat(copied, lost), func(op load.Operation) fate {
		return fate{kept: op.Wrote() && !later[op.Key], gone: later[op.Key]}
	})
}

// loseAll lets the load write some more, checks it, and kills the members, which it keeps away.
func (r *Runner) loseAll(ctx context.Context) ([]load.Operation, error) {
	if err := r.Load.AwaitWrites(ctx, writesPerStep); err != nil {
		return nil, err
	}
	if err := r.finishLoad(ctx); err != nil {
		return nil, err
	}
	r.Load.Close()
	r.keepAway(r.members()...)
	r.Cluster.Kill()
	return r.history.Operations, nil
}
