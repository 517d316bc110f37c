package mover

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/follow"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/gate"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/local"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/trail"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/users"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/verify"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	"github.com/rungkv/rung/modules/server/internal/cluster/tasks"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

const (
	pollInterval = time.Second
	// These are the longest pauses between the tries of a failing task. urgentPause is for a
	// task that clients or the source's leases wait for.
	urgentPause  = 200 * time.Millisecond
	patientPause = 5 * time.Second

	copyTask  tasks.Name = "copy the source"
	trailTask tasks.Name = "replay into the source"
)

// leader is the work of one term in which this member leads.
type leader struct {
	term   context.Context
	local  *local.Cluster
	runner *tasks.Runner[move.State]

	following *following
	trailing  *trailing
	closer    *closer
	steps     *steps
}

func newLeader(term context.Context, c *local.Cluster, src *source.Cluster, g *gate.Gate, peers *Peers, scratch follow.Scratch) *leader {
	l := &leader{term: term, local: c, runner: &tasks.Runner[move.State]{Watch: c.Watch, Explain: source.Explain, Logger: c.Logger}}
	keeper := users.NewKeeper(c)
	l.following = &following{
		local: c, source: src, gate: g, users: keeper, seeder: &follow.Seeder{Local: c, Scratch: scratch},
		works: func() { l.runner.Works(copyTask) },
	}
	l.trailing = &trailing{local: c, source: src, gate: g, peers: peers, works: func() { l.runner.Works(trailTask) }}
	l.closer = &closer{local: c, source: src, gate: g, users: keeper, peers: peers}
	l.steps = newSteps(l, src, g, peers)
	return l
}

func in(phases ...move.Phase) func(move.State) bool {
	return func(s move.State) bool { return slices.Contains(phases, s.Phase) }
}

func takenOver(s move.State) bool { return s.Phase.TakenOver() }

func (l *leader) run() {
	type task = tasks.Task[move.State]
	f, follows := l.following, in(move.Following)
	all := []task{
		{Name: copyTask, During: in(move.Seeding, move.Following, move.CuttingOver), Run: f.copy, LongestPause: urgentPause},
		{Name: "copy the source's leases", During: follows, Run: f.pollLeases, Interval: pollInterval, LongestPause: patientPause},
		{Name: "copy the source's users and roles", During: follows, Run: f.pollUsers, Interval: pollInterval, LongestPause: pollInterval, Wake: f.users.SnapshotWanted},
		{Name: "copy the source's compaction", During: follows, Run: f.pollCompaction, Interval: pollInterval, LongestPause: patientPause},
		{Name: "compare the copy with the source", During: follows, Run: f.verifyIfDue, Interval: pollInterval, LongestPause: patientPause},
		{Name: "write to the source", During: follows, Run: f.checkAlarms, Interval: 2 * pollInterval, LongestPause: pollInterval},
		{Name: "lift old fences from the source", During: in(move.Following, move.Diverged, move.Abandoned), Run: f.liftFences, Interval: pollInterval, LongestPause: patientPause},

		{Name: trailTask, During: in(move.Trailing, move.Returning), Run: l.trailing.run, LongestPause: urgentPause},
		{Name: "watch the quota", During: in(move.Trailing, move.AwaitingRestore), Run: l.guardQuota, Interval: pollInterval, LongestPause: patientPause},
		{Name: "stand down", During: takenOver, Run: l.trailing.standDownIfAbandoned, Interval: urgentPause, LongestPause: urgentPause},

		{Name: "keep the source closed", During: in(move.Trailing, move.Detached, move.AwaitingRestore), Run: l.closer.keepClosed, Interval: pollInterval / 2, LongestPause: pollInterval},
		{Name: "open the source", During: move.State.OwesOpening, Run: l.steps.openBetweenSteps, LongestPause: urgentPause},
		{Name: "close the source", During: move.State.OwesClosing, Run: l.closer.closeForGood, LongestPause: urgentPause},
		{Name: "abort an unfinished step", During: unfinished, Run: l.steps.abortUnfinished, LongestPause: urgentPause},
	}
	for i, t := range all {
		all[i].Run = func(ctx context.Context, s move.State) error { return conclude(ctx, l.local, s, t.Run(ctx, s)) }
	}
	l.runner.Run(l.term, all)
}

// conclude records an error that ends the following or the trail of state s.
func conclude(ctx context.Context, c *local.Cluster, s move.State, err error) error {
	const overtakenPause = 20 * time.Millisecond
	_, diverged := errors.AsType[verify.Divergence](err)
	replaced := errors.Is(err, source.ErrOtherCluster)
	switch {
	case errors.Is(err, move.ErrOvertaken):
		return wake.Sleep(ctx, overtakenPause)
	case (diverged || replaced) && s.Phase.Replays(), diverged && s.Phase == move.AwaitingRestore:
		return c.Propose(ctx, s.Stamp, &recordpb.MoveCommand{Op: &recordpb.MoveCommand_Detach{Detach: err.Error()}})
	case (diverged || replaced) && (s.Phase.Mirrors() || s.Phase == move.Seeding):
		return c.Propose(ctx, s.Stamp, &recordpb.MoveCommand{Op: &recordpb.MoveCommand_Diverge{Diverge: err.Error()}})
	}
	return err
}

func (l *leader) guardQuota(_ context.Context, s move.State) error {
	return trail.GuardQuota(l.local, s, s.Phase == move.AwaitingRestore || l.runner.Failing(trailTask))
}
