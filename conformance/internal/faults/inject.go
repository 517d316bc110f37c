package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/rungkv/rung/conformance/internal/disk"
	"github.com/rungkv/rung/internal/cluster"
)

// inject causes a fault and mends it. acted is closed when the action is over.
func (r *Runner) inject(ctx context.Context, f Fault, victim *cluster.Member, acted <-chan struct{}) error {
	if f.hitsStore() {
		return r.failStore(ctx, f, victim)
	}
	under := r.Disks.Of(victim)
	switch f.Kind {
	case SkewClock:
		r.configure(victim, func(s *cluster.Settings) { s.Host.ClockOffset = f.By })
		return r.crash(ctx, f, victim)
	case Kill, PowerCut:
		return r.crash(ctx, f, victim)
	case KillAll, Blackout:
		return r.crash(ctx, f, r.startingWith(victim)...)
	case Failpoint:
		return r.awaitTrip(ctx, f, victim, acted)
	case FullDisk, FailSyncs:
		return r.whileAway(func() error { return r.inTurn(victim, func() error { return r.failDisk(ctx, f, victim) }) }, victim)
	case Isolate, Split, Deafen, Mute, CutLink, Delay:
		return r.partition(ctx, f, victim)
	case Disconnect:
		return r.disconnect(ctx, f, victim)
	case KillEtcd:
		victim.SignalChild(syscall.SIGKILL) // another fault may have been first
	case Pause:
		victim.Pause()
		defer victim.Resume()
	case HangDisk:
		under.Hang()
		defer under.Resume()
	case SlowDisk:
		under.Slow(f.By)
		defer under.Slow(0)
	default:
		return errors.New("there is no such fault")
	}
	sleep(ctx, f.Lasts)
	return nil
}

// crash kills members or cuts their power, and starts them again.
func (r *Runner) crash(ctx context.Context, f Fault, victims ...*cluster.Member) error {
	for range 1 + f.Again {
		err := r.whileAway(func() error {
			err := r.strike(ctx, f, victims...)
			sleep(ctx, f.Lasts/time.Duration(2+2*f.Again))
			return err
		}, victims...)
		if err != nil {
			return err
		}
	}
	return nil
}

// outlast ends every member, and requires that the others serve before the victim is back.
func (r *Runner) outlast(ctx context.Context, f Fault, victim *cluster.Member) error {
	// The victim may be one that the step has removed.
	members := r.startingWith(victim)
	if len(members) > len(r.members()) {
		members = members[1:]
	}
	r.world.Logf("%s, after which %s stays down", f.Kind, members[0])
	return r.whileAway(func() error {
		if err := r.whileAway(func() error { return r.strike(ctx, f, members...) }, members[1:]...); err != nil {
			return err
		}
		return r.within(ctx, "an intact majority did not serve", r.Cluster.AwaitReady)
	}, members[0])
}

// strike ends the processes of members that are kept away, all at about the same time.
func (r *Runner) strike(ctx context.Context, f Fault, victims ...*cluster.Member) error {
	failures := make([]error, len(victims))
	var striking sync.WaitGroup
	for i, m := range victims {
		striking.Go(func() {
			if f.Kind != PowerCut && f.Kind != Blackout {
				m.KillSoon(1 + f.Count)
				return
			}
			under := r.Disks.Of(m)
			select {
			case <-under.HangAfter(f.Count):
			case <-time.After(r.plan.heartbeats(4)):
			case <-ctx.Done():
			}
			m.Kill()
			under.Resume()
			failures[i] = r.inTurn(m, func() error { return r.dropUnsynced(f, m) })
		})
	}
	striking.Wait()
	return errors.Join(failures...)
}

// dropUnsynced is the loss of a member's power. It needs the member's turn.
func (r *Runner) dropUnsynced(f Fault, m *cluster.Member) error {
	m.Kill()
	r.world.Logf("%s lost power%s", m, mention(", keeping %s", f.Keeps))
	return r.Disks.Of(m).Drop(f.Keeps.from(rand.New(rand.NewPCG(r.plan.Seed+m.ID(), uint64(f.Lasts)))))
}

// awaitTrip restarts the victim once it has died at its failpoint. A failpoint that is
// not reached soon after the action is withdrawn.
func (r *Runner) awaitTrip(ctx context.Context, f Fault, victim *cluster.Member, acted <-chan struct{}) error {
	var overdue <-chan time.Time
	for waiting := true; waiting && !victim.Tripped(); {
		select {
		case <-acted:
			acted, overdue = nil, time.After(r.plan.heartbeats(12))
		case <-overdue:
			waiting = false
		case <-time.After(r.plan.Heartbeat / 2):
		}
	}
	if err := victim.Disarm(); err != nil || !victim.Tripped() {
		return err
	}
	r.world.Logf("%s died at %s", victim, f.At)
	if f.Kind = Kill; f.LosesPower {
		f.Kind = PowerCut
	}
	return r.crash(ctx, f, victim)
}

// failDisk fails a member's writes or syncs for a while. If that stops it, it must say why.
func (r *Runner) failDisk(ctx context.Context, f Fault, victim *cluster.Member) error {
	if !victim.Running() {
		return nil
	}
	victim.AllowExit()
	under, cause := r.Disks.Of(victim), syscall.ENOSPC
	if f.Kind == FullDisk {
		under.Fill(func(string) bool { return true })
		defer under.Free()
	} else {
		cause = syscall.EIO
		under.Break(failSyncsAfter(f.Count))
		defer under.Break(nil)
	}
	failing, cancel := context.WithTimeout(ctx, f.Lasts)
	defer cancel()
	// It may have had no need to write yet, or be still stopping.
	exit, running := victim.AwaitExit(failing)
	victim.Kill()
	// A member that has been removed exits for that reason.
	if running == nil && !wasKilled(exit) && !r.isLeaving(victim) {
		r.world.Logf("%s stopped for %s", victim, map[Kind]string{FullDisk: "want of space", FailSyncs: "a failed sync"}[f.Kind])
		if err := checkDiskExit(exit, cause); err != nil {
			return err
		}
	}
	if !f.LosesPower {
		return nil
	}
	return r.dropUnsynced(f, victim)
}

func failSyncsAfter(count int) func(disk.Call) syscall.Errno {
	return func(call disk.Call) syscall.Errno {
		if call != disk.Sync {
			return 0
		}
		if count--; count >= 0 {
			return 0
		}
		return syscall.EIO
	}
}

// CheckFullDiskExit checks that the end of a server's log names a full disk.
func CheckFullDiskExit(exit cluster.Exit) error { return checkDiskExit(exit, syscall.ENOSPC) }

func checkDiskExit(exit cluster.Exit, cause syscall.Errno) error {
	return checkExit(exit, cause.Error())
}

// checkExit checks that a server stopped with status 1, and that its last words hold one of the phrases.
func checkExit(exit cluster.Exit, phrases ...string) error {
	_, last, _ := strings.Cut("\n"+exit.Output, "\nrung: ")
	for _, phrase := range phrases {
		if exit.Code == 1 && strings.Contains(last, phrase) {
			return nil
		}
	}
	return fmt.Errorf("the server did not stop with status 1 and one of %q: %s", phrases, exit)
}
