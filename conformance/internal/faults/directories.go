package faults

import (
	"context"
	"errors"
	"os"

	"github.com/rungkv/rung/internal/cluster"
)

// copyOf is where a member's directory is copied to.
func copyOf(m *cluster.Member) string { return m.DataDir() + ".copy" }

func saveCopy(m *cluster.Member) error { return os.CopyFS(copyOf(m), os.DirFS(m.DataDir())) }

func (r *Runner) useCopy(m *cluster.Member) error {
	return errors.Join(m.Wipe(), os.Rename(copyOf(m), m.DataDir()), r.Disks.Of(m).Settle())
}

func (r *Runner) wipe(m *cluster.Member) error { return errors.Join(m.Wipe(), r.Disks.Of(m).Settle()) }

func (r *Runner) changeDisk(ctx context.Context, m *cluster.Member) error {
	return r.restartAfter(ctx, m, func() error {
		if err := saveCopy(m); err != nil {
			return err
		}
		return r.useCopy(m)
	})
}

// loseData starts a member with an older copy of its directory or with none. It has forgotten
// its votes, so it must refuse, and is then replaced.
func (r *Runner) loseData(ctx context.Context, step Step, m *cluster.Member) error {
	lose, refusals := r.wipe, []string{"member add"}
	if step.Action == PutBack {
		lose, refusals = r.useCopy, []string{"gone back in time", "older copy"}
		if err := r.restartAfter(ctx, m, func() error { return saveCopy(m) }); err != nil {
			return err
		}
		// Only a member that has heard of this start can refuse the copy.
		sleep(ctx, r.plan.heartbeats(12))
	}
	return r.during(ctx, step.Faults, func(ctx context.Context) error {
		r.retire(m)
		r.keepAway(m)
		if err := r.stop(ctx, m); err != nil {
			return err
		}
		r.setFlags(m, r.presentMembers())
		if err := r.inTurn(m, func() error { return lose(m) }); err != nil {
			return err
		}
		if err := r.expectRefusal(ctx, m, refusals...); err != nil {
			return err
		}
		return r.replace(ctx, m)
	})
}

// expectRefusal starts a member that is kept away, again if a fault kills it, until it exits.
func (r *Runner) expectRefusal(ctx context.Context, m *cluster.Member, phrases ...string) error {
	for {
		var exit cluster.Exit
		postponed := false
		err := r.inTurn(m, func() (err error) {
			if postponed = r.isKeptByAFault(m); postponed {
				return ctx.Err() // the fault needs this turn before it starts the members that would refuse
			}
			if err = r.startMayExit(m); err == nil {
				exit, err = m.AwaitExit(ctx)
			}
			return err
		})
		if err != nil {
			return errors.Join(errors.New("a member that has lost data did not stop"), err)
		}
		if !postponed && !wasKilled(exit) {
			return checkExit(exit, phrases...)
		}
		sleep(ctx, r.plan.Heartbeat)
	}
}
