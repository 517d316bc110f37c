package mover

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/cluster/closing"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/handover"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

// settlePause lets the members log in to the closed source before writes are held, which
// would otherwise wait for that.
const settlePause = 50 * time.Millisecond

func (st *steps) checkCutOver(ctx context.Context, r *run) error {
	if err := st.checkCanOwn(); err != nil {
		return err
	}
	m, err := st.source.Pick(ctx, r.from.Source.ClusterID)
	if err != nil {
		return err
	}
	check := st.checker(r, m)
	if _, err := check.CanFollow(ctx, r.from); err != nil {
		return err
	}
	if err := check.CanTrail(ctx); err != nil {
		return err
	}
	// Each closing and each opening since the seeding has begun an attempt.
	if err := closing.Check(ctx, m, st.local.ID, string(r.from.Key), r.from.Attempt > r.from.Began); err != nil {
		return err
	}
	reached, keys, err := st.following.compare(ctx, r.from, m)
	if !r.DryRun {
		if err == nil {
			err = st.following.record(ctx, r.from, reached)
		}
		_ = conclude(ctx, st.local, r.from, err) // the next comparison finds a divergence again
	}
	if err != nil {
		return err
	}
	r.note("All %d keys are equal to the source's at revision %d.", keys, reached.Revision)
	if st.local.InPlace {
		r.note("After the cut-over a node can go back to etcd's binary only once `rungctl move back` has run.")
		return st.peers.askNodes(ctx, checkNode)
	}
	var mirrored string
	if m := st.following.mirrored.Load(); m != nil {
		mirrored = m.URL
	}
	if err := check.Clients(ctx, mirrored, st.peers.forwarded); err != nil {
		return err
	}
	check.EveryMember(ctx)
	r.note("The cut-over closes the source to every other client, until `rungctl move back` or `rungctl move abandon`.")
	return nil
}

// checkCanOwn fails if this cluster is unfit to take over. It asks the source nothing.
func (st *steps) checkCanOwn() error {
	c := st.local
	if err := st.needClosing("a cut-over"); err != nil {
		return err
	}
	if alarms := c.Parts.Alarms.All(); len(alarms) > 0 {
		return fmt.Errorf("this cluster has a %s alarm; find its cause, and run `etcdctl alarm disarm`", alarms[0].Type)
	}
	if used := c.Parts.LogicalBytes(); used > c.QuotaBytes {
		return fmt.Errorf("the copy holds %d bytes, above --quota-backend-bytes of %d; raise it", used, c.QuotaBytes)
	}
	return nil
}

func (st *steps) needClosing(what string) error {
	if st.local.Closes() {
		return nil
	}
	needed, _ := release.All().Since(release.ClosedSource)
	return fmt.Errorf("%s closes the source only at cluster version %s, and the cluster is at %s; upgrade every member, and end any hold",
		what, needed, st.local.Parts.Members.ClusterVersion())
}

func (st *steps) cutOver(ctx context.Context, r *run) error {
	if err := st.open(ctx, r); err != nil {
		return err
	}
	// The copy must have the source's present password hashes, because an opening restores
	// them from the record that is made of the copy.
	if err := st.following.pollUsers(ctx, st.local.State()); err != nil {
		return fmt.Errorf("copy the source's users and roles: %s", source.Explain(err))
	}
	s := st.local.State()
	m, err := st.following.pick(ctx, s)
	if err != nil {
		return err
	}
	if s.Phase != move.Following || s.PasswordsUnchecked {
		return errors.New("the source or its users have just changed; run the step again")
	}

	// A closing that has begun goes on if the caller leaves.
	a := st.closer.attempt(s, m)
	preparing, cancel := st.source.WhileUsable(st.term, m)
	defer cancel()
	if err = a.Run(preparing, handover.CutOver.Prepare); err != nil {
		err = fmt.Errorf("%w; the step can be run again", err)
	} else if err = wake.Sleep(st.term, settlePause); err == nil {
		r.report.Held, err = a.Hold(st.term, holdLimit(st.local), handover.CutOver.Held)
	}
	if err == nil {
		r.note("This cluster decides from revision %d on. The source is closed, and trails it.", st.local.State().Final+1)
		return nil
	}
	if failure := st.open(st.term, r); failure != nil {
		r.note("The source may still be closed (%s). The members keep trying to open it; `rungctl move abandon` does so without them.", source.Explain(failure))
	}
	return err
}

// checkStillDecides checks a cut-over in a phase in which this cluster decides already.
// The step is done, unless the cluster has been out of service and does not know whether
// clients have gone back to the source.
func (st *steps) checkStillDecides(ctx context.Context, r *run) error {
	if st.gate.Admit(ctx) == nil {
		r.report.Done = true
		r.note("%s", nothingToDo(r.from.Phase))
		return nil
	}
	if st.gate.StandsDown() {
		return errAbandoning
	}
	if st.node != nil && st.node.Passes() {
		return errPassesInPlace
	}
	r.suspect(errors.New("this cluster has been out of service, and does not find the source as it left it; make sure that no client has gone back there"))
	return nil
}

var errAbandoning = errors.New("the source has been opened again, so this cluster stands down; see `rungctl status`")

func (st *steps) goOnDeciding(context.Context, *run) error {
	st.gate.Overrule()
	return nil
}
