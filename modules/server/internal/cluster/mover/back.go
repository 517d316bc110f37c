package mover

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/handover"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

func (st *steps) checkBack(ctx context.Context, r *run) error {
	t, err := st.awaitReplay(ctx)
	if err != nil {
		return err
	}
	check := st.checker(r, t.source)
	if err := check.Alarms(ctx, r.from); err != nil {
		return err
	}
	if err := st.checkLogin(); err != nil {
		return err
	}
	r.note("The source has this cluster's history through revision %d, and lacks %d revisions.", t.Confirmed(), t.Lag())
	if st.local.InPlace {
		r.suspect(st.peers.askNodes(ctx, checkNode))
	} else {
		check.EveryMember(ctx)
	}
	return nil
}

// checkLogin fails if a source with this cluster's users would refuse the --follow flags.
func (st *steps) checkLogin() error {
	self, err := credentialsOf(st.source)
	if err != nil {
		return err
	}
	return self.Check(st.local.Parts.Auth.View())
}

func (st *steps) awaitReplay(ctx context.Context) (*replay, error) {
	const pause = 5 * time.Millisecond
	ctx, cancel := context.WithTimeout(ctx, st.local.RequestTimeout)
	defer cancel()
	for {
		switch s, t := st.local.State(), st.trailing.replaying.Load(); {
		case s.Phase == move.Detached:
			return nil, fmt.Errorf("the source trails no longer: %s. `rungctl move reseed` says how to seed it again", s.Reason)
		case s.Phase == move.AwaitingRestore:
			return nil, errors.New("the source has yet to be restored from a backup of this cluster; see `rungctl status`")
		case st.gate.StandsDown():
			return nil, errAbandoning
		case t != nil && t.Unbroken() == nil:
			return t, nil
		}
		if wake.Sleep(ctx, pause) != nil {
			return nil, errors.New("the replay is not running: " + strings.Join(st.problems(), "; "))
		}
	}
}

func (st *steps) back(ctx context.Context, r *run) error {
	t, err := st.awaitReplay(ctx)
	if err != nil {
		return err
	}
	s := st.local.State()
	if s.Key != "" && !s.Closed {
		return errors.New("the source is being closed; run the step again")
	}
	a := st.closer.attempt(s, t.source)
	a.Trail, a.Key = t, s.Key
	if err := a.Run(ctx, handover.Back.Prepare); err != nil {
		return err
	}
	if err := t.CloseLag(ctx, s.Stamp); err != nil {
		return err
	}
	// The source has this cluster's history, so no member need compare it again.
	st.gate.Compared(st.source.Contact())
	if r.report.Held, err = a.Hold(st.term, holdLimit(st.local), handover.Back.Held); err != nil {
		st.gate.Compared(0)
		return err
	}
	r.note("The source decides from revision %d on, and this cluster follows it.", st.local.State().Final+1)
	if err := st.open(st.term, r); err != nil {
		return fmt.Errorf("the source is still closed to other clients (%s); run the step again", source.Explain(err))
	}
	return nil
}

// checkOpen checks a return in a phase in which the source decides already. The step is
// done, unless the source has yet to be opened.
func (st *steps) checkOpen(_ context.Context, r *run) error {
	if r.report.Done = !r.from.OwesOpening(); r.report.Done {
		r.note("%s", nothingToDo(r.from.Phase))
	} else {
		r.note("The source decides, and has yet to be opened to other clients.")
	}
	return nil
}
