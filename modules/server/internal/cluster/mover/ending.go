package mover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rungkv/rung/modules/server/internal/base/failpoint"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/follow"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/gate"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/handover"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/move"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// This file has the steps that give up one side's history.

func (st *steps) checkFinalize(ctx context.Context, r *run) error {
	m, err := st.source.Pick(ctx, r.from.Source.ClusterID)
	if err == nil {
		switch gate.Look(ctx, r.from, m, false) {
		case gate.Abandoned:
			return errAbandoning
		case gate.Unreachable:
			err = errors.New("it does not answer")
		default:
			err = st.gate.Admit(ctx)
		}
	}
	if st.gate.StandsDown() {
		return errAbandoning
	}
	if st.node != nil && st.node.Passes() {
		return errPassesInPlace
	}
	if err != nil {
		r.suspect(fmt.Errorf("the source cannot be checked or fenced, so make sure that no client has gone back there: %s", source.Explain(err)))
	}
	if st.local.InPlace {
		r.note("Finalizing ends the way back. Each node stops its etcd, and sets its files aside.")
	} else {
		r.note("Finalizing ends the way back. The source keeps its data, closed and under a CORRUPT alarm.")
	}
	return nil
}

// finalize detaches first, so that no later leader lifts the fence or replays.
func (st *steps) finalize(ctx context.Context, r *run) error {
	if r.from.Phase != move.Detached {
		err := st.local.Propose(ctx, r.from.Stamp, &recordpb.MoveCommand{Op: &recordpb.MoveCommand_Detach{Detach: finalizing}})
		if err != nil && !errors.Is(err, move.ErrOvertaken) {
			return err
		}
		failpoint.Reach("move-detached")
	}
	// sealed is the attempt that has sealed the source, if one has.
	var sealed *handover.Attempt
	s := st.local.State()
	if !r.Force || st.source.Usable(s.Source.ClusterID) != nil {
		m, err := st.source.Pick(ctx, s.Source.ClusterID)
		if err == nil {
			a := st.closer.attempt(s, st.gate.WhileClosed(s, m))
			a.Key = s.Key // a key that is not in the log must not close the source
			if err = a.Run(ctx, handover.Seal); err == nil {
				sealed = a
			}
		}
		if err != nil && !r.Force {
			return err
		}
	}
	if err := st.local.Propose(ctx, s.Stamp, &recordpb.MoveCommand{Op: &recordpb.MoveCommand_Finalize{Finalize: true}}); err != nil {
		return err
	}
	if r.note("The move is finalized."); sealed != nil && s.Key != "" {
		_ = sealed.ForgetKey(ctx, "") // a task does it otherwise
	}
	return nil
}

func (st *steps) checkPromote(_ context.Context, r *run) error {
	if st.local.InPlace {
		return errPromoteInPlace
	}
	if !r.from.Whole {
		return errors.New("this cluster holds no whole copy of the source")
	}
	switch works := st.source.Usable(r.from.Source.ClusterID) != nil || st.source.Refuses(); {
	case r.from.Phase == move.Abandoned:
		r.suspect(errors.New("clients have been sent back to the source, whose writes since then would be lost; `rungctl move reseed` keeps them"))
	case works && r.from.Phase != move.Diverged:
		r.suspect(errors.New("the source still works, and would be closed without its latest writes; use `rungctl move cutover`"))
	}
	r.suspect(st.needClosing("a promotion"))
	copied := st.local.Revision()
	if seen, when := lastSeen(st.source, r.from); when.IsZero() || r.from.Phase == move.Diverged || r.from.Phase == move.Abandoned {
		r.note("The copy is at revision %d. Whatever the source took after that is missing.", copied)
	} else {
		r.note("The copy is at revision %d, and the source was at %d when it last answered, %s ago. Revisions that are known to be missing: %d. So is whatever it took since.",
			copied, seen, time.Since(when).Round(time.Second), max(seen-copied, 0))
	}
	r.note("Promoting raises the revision past any that the source has used, and watchers that are ahead of the copy start afresh.")
	if st.local.Closes() {
		r.note("The source is closed to all its clients as soon as it can be reached, for as long as the members have --follow.")
	}
	return nil
}

func (st *steps) promote(ctx context.Context, r *run) error {
	copied := st.local.Revision()
	jump := max(mvcc.JumpTarget(copied, st.local.Host.Now().UnixMicro())-copied, mvcc.FixedJump)
	key := st.closer.attempt(r.from, nil).Key
	if err := st.local.Propose(ctx, r.from.Stamp, &recordpb.MoveCommand{Key: string(key), Op: &recordpb.MoveCommand_Promote{Promote: jump}}); err != nil {
		return err
	}
	if st.source.Usable(r.from.Source.ClusterID) != nil {
		closing, cancel := context.WithTimeout(ctx, st.local.RequestTimeout)
		defer cancel()
		_, _ = st.local.States().Await(closing, move.State.Over) // the status tells of a source that is still open
	}
	return nil
}

func (st *steps) checkReseed(ctx context.Context, r *run) error {
	m, err := st.source.Pick(ctx, 0)
	if err != nil {
		return err
	}
	at, err := st.checker(r, m).CanFollow(ctx, r.from)
	if err != nil {
		return err
	}
	own := st.local.Revision()
	r.note("Reseeding discards the copy at revision %d, and copies cluster %x at revision %d. To keep the copy, first stop a member and run `rung snapshot save --data-dir DIR FILE`.",
		own, at.ClusterID, at.Revision)
	if r.from.Phase == move.Abandoned && own > r.from.Trailed {
		r.note("The source lacks the last %d revisions, which `rungctl move missing` prints until then.", own-r.from.Trailed)
	}
	return nil
}

func (st *steps) reseed(ctx context.Context, r *run) error {
	return follow.Begin(ctx, st.local, r.from.Stamp, true)
}

func (st *steps) checkAwaitRestore(_ context.Context, r *run) error {
	if st.local.InPlace {
		return errReseedInPlace
	}
	r.note("No request can rewrite the source's history, so it has to be restored from a backup of this cluster that is saved after this step. " +
		"Until then this cluster compacts nothing more, and clients go on.")
	return cmp.Or(st.needClosing("a trail that is seeded again"), st.checkLogin())
}

func (st *steps) awaitRestore(ctx context.Context, r *run) error {
	return st.local.Propose(ctx, r.from.Stamp, &recordpb.MoveCommand{Op: &recordpb.MoveCommand_AwaitRestore{AwaitRestore: true}})
}
