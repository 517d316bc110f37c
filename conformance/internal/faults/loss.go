package faults

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rungkv/rung/internal/check"
	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/internal/load"
)

// Loss is the end of every member but the step's own, which then becomes a new cluster.
type Loss struct {
	// CutOff is how long the survivor is partitioned first. It then lacks writes
	// that the others acknowledged, and may hold some that they never saw.
	CutOff time.Duration `json:",omitempty"`
	// Kind is how all the members stop: [KillAll] or [Blackout].
	Kind  Kind
	Keeps Keeps `json:",omitempty"`
	// At, unless it is empty, is where the first --force-new-cluster loses power.
	At cluster.Step `json:",omitempty"`
}

func (l Loss) String() string {
	return fmt.Sprintf("%s%s%s%s", mention("cut off for %v, then ", l.CutOff), l.Kind, mention(", keeping %s", l.Keeps), mention(", interrupted at %s", l.At))
}

// writesBeforeLoss are left for the survivor's log alone to vouch for.
const writesBeforeLoss = 30

// force checks that the survivor keeps each write that it had served, and each that was in its log,
// acknowledged or not. The step's faults come while its cluster grows again.
func (r *Runner) force(ctx context.Context, step Step, survivor *cluster.Member) error {
	if err := r.finishLoad(ctx); err != nil {
		return err
	}
	// The members agree, so the survivor has served all of these.
	earlier := slices.DeleteFunc(slices.Clone(r.history.Operations), func(op load.Operation) bool { return !op.Wrote() })
	// Lost writes would leave watches and leases with nothing to be checked against.
	config := r.loadConfig()
	config.Watchers, config.Leases, config.ShortLeases = load.None, load.None, false
	if err := r.replaceLoad(ctx, config); err != nil {
		return err
	}
	status, err := survivor.Status(ctx)
	if err != nil {
		return err
	}
	size := len(r.members())
	operations, err := r.loseMajority(ctx, *step.Loss, survivor)
	if err != nil {
		return err
	}
	log, err := ReadLog(survivor.DataFile())
	if err := errors.Join(err, r.forceNewCluster(ctx, *step.Loss, survivor)); err != nil {
		return err
	}
	err = r.resume(ctx, slices.Concat(earlier, operations), func(op load.Operation) fate {
		served := op.Wrote() && op.Revision <= status.Header.GetRevision()
		return fate{kept: op.Kind == load.Append && op.Outcome != load.Failed && (served || log.HasKey(op.Key))}
	})
	if err != nil {
		return err
	}
	return r.during(ctx, step.Faults, func(ctx context.Context) (err error) {
		for ; err == nil && size > 1; size-- {
			err = r.add(ctx, survivor, cluster.Voter)
		}
		return err
	})
}

// loseMajority stops every member under the load, ends that, and returns its operations.
func (r *Runner) loseMajority(ctx context.Context, loss Loss, survivor *cluster.Member) (_ []load.Operation, err error) {
	if err := r.Load.AwaitWrites(ctx, writesBeforeLoss); err != nil {
		return nil, err
	}
	if loss.CutOff > 0 {
		defer r.Cluster.Heal()
		err = r.Cluster.Isolate(survivor)
		sleep(ctx, loss.CutOff)
	}
	err = errors.Join(err, r.strike(ctx, Fault{Kind: loss.Kind, Keeps: loss.Keeps}, r.members()...))
	r.Cluster.KeepOnly(survivor)

	// The load cannot finish without a quorum, and returns what it has recorded.
	ended, end := context.WithCancel(ctx)
	end()
	history, _ := r.stopLoad(ended)
	r.Load.Close()
	r.world.Saw(history)
	return history.Operations, errors.Join(err, check.Linearizable(history))
}

// forceNewCluster starts the survivor alone. It keeps the flag, as in a unit file
// that nobody tidies.
func (r *Runner) forceNewCluster(ctx context.Context, loss Loss, m *cluster.Member) error {
	// An earlier build has no --force-new-cluster, so the plan uses none from here on.
	r.world.Builds.Earlier = ""
	binary, err := r.world.Builds.Current.Release(r.release)
	if err != nil {
		return err
	}
	r.install(m, binary)
	r.setFlags(m, "--force-new-cluster")
	if loss.At != "" {
		if err := errors.Join(m.Arm(loss.At), m.Start()); err != nil {
			return err
		}
		if exit, err := m.AwaitExit(ctx); err != nil || !m.Tripped() {
			return errors.Join(fmt.Errorf("member %s did not die at %s: %s", m, loss.At, exit), err)
		}
		if err := r.dropUnsynced(Fault{Keeps: loss.Keeps}, m); err != nil {
			return err
		}
	}
	return m.Start()
}
