package mover

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/gate"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/handover"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/local"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/preflight"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/trail"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

// finalizing is the reason of the detachment with which a finalize begins.
const finalizing = "`rungctl move finalize` was begun"

// holdLimit is how long a step may hold clients' writes before it is aborted.
func holdLimit(c *local.Cluster) time.Duration { return max(2*c.Election, 2*time.Second) }

// steps takes an operator's steps, one at a time.
type steps struct {
	// term ends with the leadership.
	term   context.Context
	local  *local.Cluster
	source *source.Cluster
	gate   *gate.Gate
	peers  *Peers
	// node is nil unless etcd is replaced in place.
	node Node

	following *following
	trailing  *trailing
	closer    *closer
	problems  func() []string

	// taking is held during a step.
	taking *semaphore.Weighted
}

func newSteps(l *leader, src *source.Cluster, g *gate.Gate, peers *Peers) *steps {
	return &steps{
		term: l.term, local: l.local, source: src, gate: g, peers: peers,
		following: l.following, trailing: l.trailing, closer: l.closer, problems: l.runner.Problems, taking: semaphore.NewWeighted(1),
	}
}

// run is one step that an operator has asked for.
type run struct {
	admin.MoveRequest
	report admin.MoveReport
	// from is the state in which it began.
	from move.State
}

func (r *run) note(format string, args ...any) {
	r.report.Notes = append(r.report.Notes, fmt.Sprintf(format, args...))
}

// suspect blocks the step for a reason that the operator may overrule, unless err
// is nil.
func (r *run) suspect(err error) {
	switch {
	case err == nil:
	case r.Force:
		r.note("Overruled: %s.", source.Explain(err))
	default:
		r.report.Blockers = append(r.report.Blockers, source.Explain(err)+" (--force overrules this)")
	}
}

func (st *steps) checker(r *run, m *source.Member) preflight.Checker {
	return preflight.Checker{Local: st.local, Source: st.source, Member: m, Suspect: r.suspect}
}

// procedure says how a step is taken in some phases.
type procedure struct {
	step admin.MoveStep
	from []move.Phase
	// check changes nothing on either side. Its error blocks the step. Without a check, the
	// phases show that the step has been taken.
	check, take func(*steps, context.Context, *run) error
}

func procedures() []procedure {
	type phases = []move.Phase
	return []procedure{
		{admin.MoveCutover, phases{move.Following}, (*steps).checkCutOver, (*steps).cutOver},
		{admin.MoveCutover, phases{move.Trailing, move.Detached, move.AwaitingRestore}, (*steps).checkStillDecides, (*steps).goOnDeciding},
		{admin.MoveCutover, phases{move.Finalized}, nil, nil},
		{admin.MoveBack, phases{move.Trailing}, (*steps).checkBack, (*steps).back},
		{admin.MoveBack, phases{move.Following}, (*steps).checkOpen, (*steps).open},
		{admin.MoveBack, phases{move.Detached, move.AwaitingRestore}, (*steps).checkBack, nil},
		{admin.MoveFinalize, phases{move.Trailing, move.Detached, move.AwaitingRestore}, (*steps).checkFinalize, (*steps).finalize},
		{admin.MoveFinalize, phases{move.Finalized}, nil, nil},
		{admin.MovePromote, phases{move.Seeding, move.Following, move.Diverged, move.Abandoned}, (*steps).checkPromote, (*steps).promote},
		{admin.MovePromote, phases{move.Finalized}, nil, nil},
		{admin.MoveReseed, phases{move.Diverged, move.Abandoned}, (*steps).checkReseed, (*steps).reseed},
		{admin.MoveReseed, phases{move.Detached}, (*steps).checkAwaitRestore, (*steps).awaitRestore},
		{admin.MoveReseed, phases{move.Seeding, move.Following, move.Trailing, move.AwaitingRestore}, nil, nil},
	}
}

func procedureOf(step admin.MoveStep, phase move.Phase) (_ procedure, possible bool) {
	all := procedures()
	i := slices.IndexFunc(all, func(p procedure) bool { return p.step == step && slices.Contains(p.from, phase) })
	if i < 0 {
		return procedure{}, false
	}
	return all[i], true
}

func nothingToDo(phase move.Phase) string {
	return fmt.Sprintf("There is nothing to do: the phase is %s.", phase)
}

// concluded returns the report of a step that is not to be taken in a phase, or nil.
func concluded(r admin.MoveRequest, phase move.Phase) *admin.MoveReport {
	switch how, possible := procedureOf(r.Step, phase); {
	case !slices.ContainsFunc(procedures(), func(p procedure) bool { return p.step == r.Step }):
		return &admin.MoveReport{Blockers: []string{fmt.Sprintf("%.40q is not a step of a move", r.Step)}}
	case !possible:
		return &admin.MoveReport{Blockers: []string{fmt.Sprintf("%s is not possible while the phase is %s; `rungctl status` gives the next step", r.Step, phase)}}
	case how.check == nil:
		return &admin.MoveReport{Done: true, Notes: []string{nothingToDo(phase)}}
	}
	return nil
}

// take takes a step, and reports what came of it. It returns an error only if the caller
// has left or the leadership has ended.
func (st *steps) take(ctx context.Context, request admin.MoveRequest) (*admin.MoveReport, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(st.term, cancel)()
	if err := st.start(ctx); err != nil {
		return nil, err
	}
	defer st.taking.Release(1)

	r := &run{MoveRequest: request, from: st.local.State()}
	if report := concluded(request, r.from.Phase); report != nil {
		return report, nil
	}
	how, _ := procedureOf(r.Step, r.from.Phase)
	err := how.check(st, ctx, r)
	if err == nil && len(r.report.Blockers) == 0 && !r.DryRun && !r.report.Done {
		st.local.Logger.Info("taking a step of the move", "step", string(r.Step), "force", r.Force)
		err = how.take(st, ctx, r)
		r.report.Done = err == nil
		if st.local.InPlace {
			st.alignNodes(ctx, r)
		}
	}
	if err != nil {
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		r.report.Blockers = append(r.report.Blockers, source.Explain(err))
	}
	return &r.report, nil
}

// alignNodes lets the operator rely on every node as soon as a step returns.
func (st *steps) alignNodes(ctx context.Context, r *run) {
	switch s, err := st.local.State(), st.peers.askNodes(ctx, alignNode); {
	case err != nil:
		r.note("Not every node has followed (%s). Each does once Rung runs on it and reaches the others; see `rungctl status`.", err)
	case s.SourceOpen() && r.Step == admin.MoveBack:
		r.note("Every node passes calls through, and can be swapped back to etcd.")
	case s.Phase == move.Finalized:
		r.note("etcd has stopped on every node.")
	}
}

// start takes the lock, in a state that is up to date and between steps.
func (st *steps) start(ctx context.Context) error {
	for {
		if _, err := st.local.States().Await(ctx, func(s move.State) bool { return !unfinished(s) }); err != nil {
			return err
		}
		if err := st.taking.Acquire(ctx, 1); err != nil {
			return err
		}
		err := st.local.Barrier(ctx)
		if err == nil && !unfinished(st.local.State()) {
			return nil
		}
		if st.taking.Release(1); err != nil {
			return err
		}
	}
}

func unfinished(s move.State) bool {
	return s.Phase == move.CuttingOver || s.Phase == move.Returning || s.PauseMicros > 0
}

// abortUnfinished undoes what a step has left, once no step is running.
func (st *steps) abortUnfinished(ctx context.Context, _ move.State) error {
	if err := st.taking.Acquire(ctx, 1); err != nil {
		return err
	}
	defer st.taking.Release(1)
	switch s := st.local.State(); {
	case !unfinished(s):
		return nil
	case s.Phase == move.Trailing:
		return trail.Slow(ctx, st.local, s.Stamp, 0)
	default:
		return st.local.Propose(ctx, s.Stamp, &recordpb.MoveCommand{Op: &recordpb.MoveCommand_Abort{Abort: true}})
	}
}

// openBetweenSteps opens a source that a step has left closed. It takes the lock only
// once the source answers, so that a promotion need not wait.
func (st *steps) openBetweenSteps(ctx context.Context, s move.State) error {
	if _, err := st.source.Pick(ctx, s.Source.ClusterID); err != nil {
		return err
	}
	if err := st.taking.Acquire(ctx, 1); err != nil {
		return err
	}
	defer st.taking.Release(1)
	return st.open(ctx, nil)
}

// open opens the source, if it decides and may be closed. The caller holds the lock.
func (st *steps) open(ctx context.Context, _ *run) error {
	s := st.local.State()
	if !s.OwesOpening() {
		return nil
	}
	m, err := st.source.Pick(ctx, s.Source.ClusterID)
	if err != nil {
		return err
	}
	ctx, cancel := st.source.WhileUsable(ctx, m)
	defer cancel()
	// The fence comes off first, so that the first client is not refused.
	if err := handover.LiftFences(ctx, st.local.ID, s, m); err != nil {
		return err
	}
	return st.closer.attempt(s, m).Run(ctx, handover.Open)
}
