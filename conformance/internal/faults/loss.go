package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/internal/load"
)

// Loss is the end of every member but one, which then becomes a new cluster.
type Loss struct {
	Survivor Pick
	// CutOff is how long the survivor is partitioned first. It then lacks writes
	// that the others acknowledged, and may hold some that they never saw.
	CutOff time.Duration
	// Kind is how all the members stop: [KillAll] or [Blackout].
	Kind Kind
	Torn bool
	// At, unless it is empty, is where the first --force-new-cluster loses power.
	At cluster.Step
}

func (l Loss) String() string {
	return fmt.Sprintf("lose all but %s, cut off for %v; %s, torn %t; force a new cluster, interrupted at %q", l.Survivor, l.CutOff, l.Kind, l.Torn, l.At)
}

func (g *generator) loss() *Loss {
	return &Loss{
		Survivor: g.pick(), CutOff: oneOf(g.random, 0, 0, g.upTo(4), g.upTo(28)),
		Kind: oneOf(g.random, KillAll, Blackout), Torn: g.random.IntN(2) == 0,
		At: oneOf(g.random, "", cluster.ForceStamped, cluster.ForceReplayed, cluster.ForceFinished),
	}
}

// force loses the cluster under a load of writers alone, since lost writes would leave
// watches and leases with nothing to be checked against. The survivor's cluster then grows again.
func (r *Runner) force(ctx context.Context, loss Loss) error {
	if err := r.finishLoad(ctx); err != nil {
		return err
	}
	versions, err := r.Cluster.Members()[0].Versions(ctx)
	if err != nil {
		return err
	}
	config := r.loadConfig()
	config.Watchers, config.Leases = load.None, load.None
	if err := r.replaceLoad(ctx, config); err != nil {
		return err
	}
	size := len(r.Cluster.Members())
	survival, err := r.LoseMajority(ctx, loss)
	if err != nil {
		return err
	}
	// An earlier build has no --force-new-cluster.
	m := survival.Member
	if m.Binary, err = r.Builds.Current.Release(versions.Binary); err != nil {
		return err
	}
	settings := m.Settings
	if err := r.ForceNewCluster(ctx, loss, m); err != nil {
		return err
	}
	if _, err := survival.Check(ctx); err != nil {
		return err
	}
	for range size - 1 {
		settings.Name = ""
		added, err := r.Cluster.Add(ctx, settings, cluster.Voter)
		if err != nil {
			return err
		}
		if err := errors.Join(r.Disks.Attach(added), added.Restart(ctx)); err != nil {
			return err
		}
	}
	return r.startLoad(ctx)
}

// Survival is what a member had when the others were lost.
type Survival struct {
	Member *cluster.Member
	// Served is a revision that it had served. Its log may have been cut through it.
	Served int64
	Log    Log
	// Operations are the load's, which has ended.
	Operations []load.Operation
}

// LoseMajority stops every member under the load, and ends that. The survivor is
// left stopped, as the cluster's only member.
func (r *Runner) LoseMajority(ctx context.Context, loss Loss) (s Survival, err error) {
	if s.Member, err = r.choose(ctx, loss.Survivor); err != nil {
		return s, err
	}
	status, err := s.Member.Status(ctx)
	if err != nil {
		return s, err
	}
	s.Served = status.Header.GetRevision()
	if err := r.Load.AwaitWrites(ctx, writesBeforeLoss); err != nil {
		return s, err
	}
	if loss.CutOff > 0 {
		defer r.Cluster.Heal()
		if err := r.partition(Isolate, s.Member); err != nil {
			return s, err
		}
		sleep(ctx, loss.CutOff)
	}
	if loss.Kind == Blackout {
		err = r.cutPower(ctx, loss, r.startingWith(s.Member)...)
	}
	r.Cluster.Kill()
	r.Cluster.KeepOnly(s.Member)

	// The load cannot finish without a quorum, and returns what it has recorded.
	ended, end := context.WithCancel(ctx)
	end()
	history, _ := r.Load.Stop(ended)
	s.Operations = history.Operations
	var unread error
	s.Log, unread = ReadLog(s.Member.DataDir())
	return s, errors.Join(err, unread)
}

// writesBeforeLoss are left for the survivor's log alone to vouch for.
const writesBeforeLoss = 30

func (r *Runner) cutPower(ctx context.Context, loss Loss, members ...*cluster.Member) error {
	var tear *rand.Rand
	if loss.Torn {
		tear = rand.New(rand.NewPCG(r.Seed, 2))
	}
	_, err := r.Disks.CutPower(ctx, tear, members...)
	return err
}

// ForceNewCluster starts the survivor alone. It keeps the flag, as in a unit file
// that nobody tidies.
func (r *Runner) ForceNewCluster(ctx context.Context, loss Loss, m *cluster.Member) error {
	m.Flags = append(slices.Clone(m.Flags), "--force-new-cluster")
	if loss.At != "" {
		if err := errors.Join(m.Arm(loss.At), m.Start()); err != nil {
			return err
		}
		if exit, err := m.AwaitExit(ctx); err != nil || !m.Tripped() {
			return errors.Join(fmt.Errorf("member %s did not die at %s: %s", m, loss.At, exit), err)
		}
		if err := r.cutPower(ctx, loss, m); err != nil {
			return err
		}
	}
	return m.Restart(ctx)
}

// Check checks that the recovered member has each appended key that was in its log,
// acknowledged or not, and each that it had served. It returns how many those are.
func (s Survival) Check(ctx context.Context) (owed int, err error) {
	client, err := s.Member.Client(ctx)
	if err != nil {
		return 0, err
	}
	all, err := client.Get(ctx, "", clientv3.WithPrefix(), clientv3.WithKeysOnly())
	if err != nil {
		return 0, err
	}
	versions := map[string]int64{}
	for _, kv := range all.Kvs {
		versions[string(kv.Key)] = kv.Version
	}
	var wrong []string
	for _, op := range s.Operations {
		served := op.Wrote() && op.Revision <= s.Served
		if op.Kind != load.Append || op.Outcome == load.Failed || !served && !s.Log.HasKey(op.Key) {
			continue
		}
		owed++
		if versions[op.Key] != 1 {
			wrong = append(wrong, fmt.Sprintf("applied %d times: %s", versions[op.Key], op))
		}
	}
	if len(wrong) > 0 {
		return owed, fmt.Errorf("%d of the survivor's %d writes are missing or repeated:\n\t%s", len(wrong), owed, strings.Join(wrong[:min(len(wrong), 8)], "\n\t"))
	}
	return owed, nil
}
