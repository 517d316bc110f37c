package mover

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/rungkv/rung/modules/server/internal/base/failpoint"
	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

const (
	// Writes are held once the replay needs no longer than this for what is left,
	// or has no more than a few revisions to go.
	lastStretch   = 100 * time.Millisecond
	fewRevisions  = 2
	lagCheckPause = 5 * time.Millisecond
)

func (p *step) checkBack(ctx context.Context) error {
	t, err := p.awaitTrail(ctx)
	if err != nil {
		return err
	}
	asking, cancel := p.bounded(ctx)
	defer cancel()
	if err := p.checkAlarms(asking, p.from, t.source); err != nil {
		return err
	}
	p.note("The source has this cluster's history through revision %d, and lacks %d revisions.", t.confirmed.Load(), t.lag())
	p.suspect(p.checkEveryMember(ctx))
	return nil
}

func (p *step) awaitTrail(ctx context.Context) (*trail, error) {
	ctx, cancel := p.bounded(ctx)
	defer cancel()
	for {
		if s := p.state(); s.Phase == move.Detached {
			return nil, errors.New("the source trails no longer: " + s.Reason)
		}
		if t := p.trail.Load(); t != nil {
			return t, nil
		}
		if wake.Sleep(ctx, lagCheckPause) != nil {
			return nil, errors.New("the replay is not running: " + strings.Join(p.listProblems(), "; "))
		}
	}
}

func (p *step) back(ctx context.Context) error {
	t, err := p.awaitTrail(ctx)
	if err != nil {
		return err
	}
	if err := p.closeLag(ctx, t); err != nil {
		return err
	}
	returning, _ := p.from.Back(p.from.Stamp) // the phase has been checked
	err = p.hold(&recordpb.MoveCommand{Op: &recordpb.MoveCommand_Back{Back: true}}, returning, func(ctx context.Context) error {
		return p.handBack(ctx, returning, t)
	})
	if err == nil {
		p.note("The source decides from revision %d on, and this cluster follows it.", p.state().Final+1)
	}
	return err
}

var errTrailBroke = errors.New("the replay was interrupted; see `rungctl status`, and run the step again")

// closeLag slows clients' writes to half the replay's speed, until little is left.
func (p *step) closeLag(ctx context.Context, t *trail) error {
	var adjusted time.Time
	for lag := t.lag(); lag > fewRevisions && time.Duration(lag)*t.perRevision() > lastStretch || t.perRevision() == 0 && lag > 0; lag = t.lag() {
		if p.trail.Load() != t {
			return errTrailBroke
		}
		if time.Since(adjusted) > time.Second && t.perRevision() > 0 {
			members := len(move.Forwarders(p.cfg.State.Members.Current()))
			if err := p.slow(ctx, p.from, 2*time.Duration(members)*t.perRevision()); err != nil {
				return err
			}
			adjusted = time.Now()
		}
		if err := wake.Sleep(ctx, lagCheckPause); err != nil {
			return err
		}
	}
	return nil
}

func (l *leader) slow(ctx context.Context, s move.State, pause time.Duration) error {
	return l.propose(ctx, s.Stamp, &recordpb.MoveCommand{Op: &recordpb.MoveCommand_Slow{Slow: pause.Microseconds()}})
}

// handBack is the part of a return in which writes and renewals are held.
func (p *step) handBack(ctx context.Context, returning move.State, t *trail) error {
	final := p.revision()
	if err := t.writing.acquire(ctx); err != nil {
		return fmt.Errorf("the replay has %d revisions to go", t.lag())
	}
	defer t.writing.release()
	if err := t.settle(ctx); err != nil {
		return err
	}
	if err := t.awaitConfirmed(ctx, final); err != nil {
		return fmt.Errorf("the source has confirmed revision %d of %d", t.confirmed.Load(), final)
	}
	// A client may have renewed any lease here a moment ago.
	if err := t.leases.renewAll(ctx); err != nil {
		return err
	}
	if err := p.checkAlarms(ctx, returning, t.source); err != nil {
		return err
	}
	header, err := t.source.Header(ctx)
	switch {
	case err != nil:
		return err
	case header.GetRevision() != final:
		return fmt.Errorf("the source is at revision %d, and this cluster at %d", header.GetRevision(), final)
	case p.trail.Load() != t:
		// A request of unknown outcome may still be on its way.
		return errTrailBroke
	}
	failpoint.Reach("move-drained")
	if err := p.propose(ctx, returning.Stamp, &recordpb.MoveCommand{Op: &recordpb.MoveCommand_HandBack{HandBack: final}}); err != nil {
		return err
	}
	failpoint.Reach("move-returned")
	return nil
}
