package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/rungkv/rung/internal/cluster"
)

// sleep waits for the delay or the duration that a plan gives to a fault.
func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

// inject causes a fault and mends it. acted is closed when the action is over.
func (r *Runner) inject(ctx context.Context, f Fault, victim *cluster.Member, acted <-chan struct{}) error {
	sleep(ctx, f.After)
	r.Logf("%s: %s", f.Kind, victim)
	switch f.Kind {
	case Kill, PowerCut:
		return r.crash(ctx, f, victim)
	case KillAll, Blackout:
		return r.crash(ctx, f, r.startingWith(victim)...)
	case Failpoint:
		return r.awaitTrip(ctx, f, victim, acted)
	case FullDisk:
		return r.fillDisk(ctx, f, victim)
	case Pause:
		// A pause in the middle of a stop would outlast it.
		r.processes.Lock()
		victim.Pause()
		r.processes.Unlock()
		defer victim.Resume()
	case HangDisk:
		r.Disks.Of(victim).Hang()
		defer r.Disks.Of(victim).Resume()
	case Isolate, Deafen, Mute, CutLink:
		defer r.Cluster.Heal()
		if err := r.partition(f.Kind, victim); err != nil {
			return err
		}
	}
	sleep(ctx, f.Lasts)
	return nil
}

func (r *Runner) partition(kind Kind, victim *cluster.Member) (err error) {
	peers := r.startingWith(victim)[1:]
	if kind == CutLink {
		peers = peers[:1]
	}
	for _, peer := range peers {
		if kind != Mute {
			err = errors.Join(err, r.Cluster.Block(peer, victim))
		}
		if kind != Deafen {
			err = errors.Join(err, r.Cluster.Block(victim, peer))
		}
	}
	return err
}

func (r *Runner) crash(ctx context.Context, f Fault, victims ...*cluster.Member) error {
	err := r.takeAway(func() error {
		if f.Kind == Kill || f.Kind == KillAll {
			for _, m := range victims {
				m.Kill()
			}
			return nil
		}
		var tear *rand.Rand
		if f.Torn {
			tear = rand.New(rand.NewPCG(r.Seed, uint64(f.Lasts)))
		}
		lost, err := r.Disks.CutPower(ctx, tear, victims...)
		r.Logf("%d sectors were lost", lost)
		return err
	}, victims...)
	if err != nil {
		return err
	}
	sleep(ctx, f.Lasts/2)
	return r.bringBack(victims...)
}

// awaitTrip restarts the victim once it has died at its failpoint. Half of them
// lose power there too. A failpoint that is not reached soon after the action is
// withdrawn.
func (r *Runner) awaitTrip(ctx context.Context, f Fault, victim *cluster.Member, acted <-chan struct{}) error {
	const grace = 300 * time.Millisecond
	var overdue <-chan time.Time
	for waiting := true; waiting && !victim.Tripped(); {
		select {
		case <-acted:
			acted, overdue = nil, time.After(grace)
		case <-overdue:
			waiting = false
		case <-time.After(5 * time.Millisecond):
		}
	}
	if err := victim.Disarm(); err != nil || !victim.Tripped() {
		return err
	}
	r.Logf("%s died at %s", victim, f.At)
	if f.Kind = Kill; f.Lasts.Milliseconds()%2 == 0 {
		f.Kind = PowerCut
	}
	return r.crash(ctx, f, victim)
}

// fillDisk requires that a member which stops for want of space says so.
func (r *Runner) fillDisk(ctx context.Context, f Fault, victim *cluster.Member) error {
	err := r.takeAway(func() error {
		if !victim.Running() {
			return nil
		}
		victim.AllowExit()
		under := r.Disks.Of(victim)
		under.Fill(func(string) bool { return true })
		defer under.Free()
		filled, cancel := context.WithTimeout(ctx, f.Lasts)
		defer cancel()
		exit, running := victim.AwaitExit(filled)
		victim.Kill()
		if running != nil {
			return nil //nolint:nilerr // It has had no need to write yet, or is still stopping.
		}
		r.Logf("%s stopped for want of space", victim)
		return CheckFullDiskExit(exit)
	}, victim)
	if err != nil {
		return err
	}
	return r.bringBack(victim)
}

// CheckFullDiskExit checks that the end of a server's log names a full disk.
func CheckFullDiskExit(exit cluster.Exit) error {
	if _, last, _ := strings.Cut(exit.Output, "\nrung: "); exit.Code != 1 || !strings.Contains(last, "no space left on device") {
		return fmt.Errorf("the server did not stop with status 1 and a word of the full disk: %s", exit)
	}
	return nil
}
