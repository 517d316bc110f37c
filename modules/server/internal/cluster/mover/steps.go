package mover

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/modules/server/internal/base/failpoint"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/move"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

const (
	// finalizing is the reason of the detachment with which a finalize begins.
	finalizing = "`rungctl move finalize` was begun"
)

// step is one run of an operator's step.
type step struct {
	*leader
	admin.MoveRequest
	report admin.MoveReport
	// from is the state in which it began.
	from move.State
}

// procedure says how a step is taken.
type procedure struct {
	// from are the phases that allow it, and done those that show that it was taken.
	from, done []move.Phase
	// check changes nothing that a client could see. Its error blocks the step.
	check, take func(*step, context.Context) error
}

func procedureOf(s admin.MoveStep) (_ procedure, known bool) {
	type phases = []move.Phase
	switch s {
	case admin.MoveCutover:
		return procedure{phases{move.Following}, phases{move.Trailing, move.Detached, move.Finalized}, (*step).checkCutOver, (*step).cutOver}, true
	case admin.MoveBack:
		return procedure{phases{move.Trailing}, phases{move.Following}, (*step).checkBack, (*step).back}, true
	case admin.MoveFinalize:
		return procedure{phases{move.Trailing, move.Detached}, phases{move.Finalized}, (*step).checkFinalize, (*step).finalize}, true
	case admin.MovePromote:
		return procedure{phases{move.Seeding, move.Following, move.Diverged}, phases{move.Finalized}, (*step).checkPromote, (*step).promote}, true
	case admin.MoveReseed:
		return procedure{phases{move.Diverged}, phases{move.Seeding, move.Following}, (*step).checkReseed, (*step).reseed}, true
	default:
		return procedure{}, false
	}
}

// takeStep fails only if the caller or the leadership has gone.
func (l *leader) takeStep(ctx context.Context, r admin.MoveRequest) (*admin.MoveReport, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(l.term, cancel)()
	if err := l.startStep(ctx); err != nil {
		return nil, err
	}
	defer l.stepping.release()

	p := &step{leader: l, MoveRequest: r, from: l.State()}
	if err := p.run(ctx); err != nil {
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		p.report.Blockers = append(p.report.Blockers, explain(err))
	}
	return &p.report, nil
}

// startStep takes the lock, in a state that is up to date and between steps.
func (l *leader) startStep(ctx context.Context) error {
	for {
		if _, err := l.AwaitState(ctx, func(s move.State) bool { return !unfinished(s) }); err != nil {
			return err
		}
		if err := l.stepping.acquire(ctx); err != nil {
			return err
		}
		err := l.cfg.Barrier(ctx)
		if err == nil && !unfinished(l.state()) {
			return nil
		}
		if l.stepping.release(); err != nil {
			return err
		}
	}
}

// concluded returns the report of a step that is not to be taken in a phase, or nil.
func concluded(r admin.MoveRequest, phase move.Phase) *admin.MoveReport {
	switch how, known := procedureOf(r.Step); {
	case !known:
		return &admin.MoveReport{Blockers: []string{fmt.Sprintf("%.40q is not a step of a move", r.Step)}}
	case slices.Contains(how.done, phase):
		return &admin.MoveReport{Done: true, Notes: []string{fmt.Sprintf("There is nothing to do: the phase is %s.", phase)}}
	case !slices.Contains(how.from, phase):
		return &admin.MoveReport{Blockers: []string{fmt.Sprintf("%s is not possible while the phase is %s", r.Step, phase)}}
	}
	return nil
}

func (p *step) run(ctx context.Context) error {
	if report := concluded(p.MoveRequest, p.from.Phase); report != nil {
		p.report = *report
		return nil
	}
	how, _ := procedureOf(p.Step)
	if err := how.check(p, ctx); err != nil || len(p.report.Blockers) > 0 || p.DryRun {
		return err
	}
	p.cfg.Logger.Info("taking a step of the move", "step", string(p.Step), "force", p.Force)
	err := how.take(p, ctx)
	p.report.Done = err == nil
	return err
}

func (p *step) note(format string, args ...any) {
	p.report.Notes = append(p.report.Notes, fmt.Sprintf(format, args...))
}

// suspect blocks the step for a reason that the operator may overrule, unless err
// is nil.
func (p *step) suspect(err error) {
	switch {
	case err == nil:
	case p.Force:
		p.note("Overruled: %s.", explain(err))
	default:
		p.report.Blockers = append(p.report.Blockers, explain(err)+" (--force overrules this)")
	}
}

// holdLimit is how long a step may hold clients' writes before it is aborted.
func (a *Agent) holdLimit() time.Duration { return max(2*a.cfg.Election, 2*time.Second) }

// hold begins an attempt in which writes are held, and has work end it. It goes on
// if the caller leaves. If work fails, the attempt is aborted: whichever of the two
// endings is first in the log counts.
func (p *step) hold(begin *recordpb.MoveCommand, holding move.State, work func(context.Context) error) error {
	began := time.Now()
	ctx, cancel := context.WithTimeout(p.term, p.holdLimit())
	defer cancel()
	err := p.propose(ctx, p.from.Stamp, begin)
	if err == nil {
		failpoint.Reach("move-holding")
		err = work(ctx)
	}
	cause := "failed"
	if ctx.Err() != nil {
		cause = "ran out of time"
	}
	if err != nil {
		aborting := p.propose(p.term, holding.Stamp, &recordpb.MoveCommand{Op: &recordpb.MoveCommand_Abort{Abort: true}})
		if aborting != nil && !errors.Is(aborting, move.ErrOvertaken) {
			return fmt.Errorf("%s, and the outcome is unknown; run the step again", explain(err))
		}
		if now := p.state().Phase; now.Owns() != p.from.Phase.Owns() && !unfinished(p.state()) {
			err = nil
		}
	}
	p.report.Held = time.Since(began)
	if err != nil {
		_ = p.conclude(p.term, p.from, err) // a background task finds a divergence again
		return fmt.Errorf("the attempt %s and was aborted after %s (%s); nothing has changed, and the step can be run again",
			cause, p.report.Held.Round(time.Millisecond), explain(err))
	}
	return nil
}

func (p *step) checkFinalize(ctx context.Context) error {
	if _, err := p.pick(ctx, p.from); err != nil {
		p.suspect(fmt.Errorf("the source cannot be fenced, and would take writes if it came back: %w", err))
	}
	p.note("Finalizing ends the way back. The source keeps its data, under a CORRUPT alarm that refuses every write.")
	return nil
}

// finalize detaches first, so that no later leader lifts the fence or replays.
func (p *step) finalize(ctx context.Context) error {
	if p.from.Phase == move.Trailing {
		err := p.propose(ctx, p.from.Stamp, &recordpb.MoveCommand{Op: &recordpb.MoveCommand_Detach{Detach: finalizing}})
		if err != nil && !errors.Is(err, move.ErrOvertaken) {
			return err
		}
		failpoint.Reach("move-detached")
	}
	if !p.Force || p.cfg.Source.Usable(p.from.Source.ClusterID) != nil {
		if err := p.withSource(p.fenceForGood)(ctx, p.from); err != nil {
			return err
		}
	}
	return p.propose(ctx, p.from.Stamp, &recordpb.MoveCommand{Op: &recordpb.MoveCommand_Finalize{Finalize: true}})
}

func (p *step) checkPromote(context.Context) error {
	if !p.from.Whole {
		return errors.New("this cluster holds no whole copy of the source")
	}
	if p.from.Phase != move.Diverged && p.cfg.Source.Usable(p.from.Source.ClusterID) != nil {
		p.suspect(errors.New("the source still works, so both clusters would take writes; use `rungctl move cutover`"))
	}
	copied := p.revision()
	if seen, when := p.lastSeen(p.from); when.IsZero() || p.from.Phase == move.Diverged {
		p.note("The copy is at revision %d. Whatever the source took after that is missing.", copied)
	} else {
		p.note("The copy is at revision %d, and the source was at %d when it last answered, %s ago. At least %d revisions are missing, and whatever it took since.",
			copied, seen, time.Since(when).Round(time.Second), max(seen-copied, 0))
	}
	p.note("Promoting raises the revision past any that the source has used, and watchers that are ahead of the copy start afresh. The source is not fenced: keep clients away from it.")
	return nil
}

func (p *step) promote(ctx context.Context) error {
	copied := p.revision()
	jump := max(mvcc.JumpTarget(copied, time.Now().UnixMicro())-copied, mvcc.FixedJump)
	return p.propose(ctx, p.from.Stamp, &recordpb.MoveCommand{Op: &recordpb.MoveCommand_Promote{Promote: jump}})
}

func (p *step) checkReseed(ctx context.Context) error {
	m, err := p.pick(ctx, move.State{})
	if err != nil {
		return err
	}
	identity, revision, err := p.checkSource(ctx, p.from, m)
	if err == nil {
		p.note("Reseeding discards the copy at revision %d, and copies cluster %x at revision %d. To keep the copy, save a backup first.",
			p.revision(), identity.ClusterId, revision)
	}
	return err
}

func (p *step) reseed(ctx context.Context) error { return p.beginSeeding(ctx, p.from.Stamp, true) }
