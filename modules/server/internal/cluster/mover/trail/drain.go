package trail

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/local"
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

// Unbroken fails once any request has, since that may still be on its way.
func (t *Trail) Unbroken() error {
	if t.broken.Load() {
		return errors.New("the replay was interrupted; see `rungctl status`, and run the step again")
	}
	return nil
}

func (t *Trail) perRevision() time.Duration { return time.Duration(t.spent.Load()) }

func (t *Trail) nearlyDrained() bool {
	lag, each := t.Lag(), t.perRevision()
	return lag == 0 || each > 0 && (lag <= fewRevisions || time.Duration(lag)*each <= lastStretch)
}

// CloseLag slows clients' writes to half the replay's speed, until little is left.
func (t *Trail) CloseLag(ctx context.Context, at move.Stamp) error {
	for adjusted := (time.Time{}); !t.nearlyDrained(); {
		if err := t.Unbroken(); err != nil {
			return err
		}
		if time.Since(adjusted) > time.Second && t.perRevision() > 0 {
			members := len(move.Forwarders(t.local.Parts.Members.Current()))
			if err := Slow(ctx, t.local, at, 2*time.Duration(members)*t.perRevision()); err != nil {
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

// Slow sets the pause between each member's writes.
func Slow(ctx context.Context, c *local.Cluster, at move.Stamp, pause time.Duration) error {
	return c.Propose(ctx, at, &recordpb.MoveCommand{Op: &recordpb.MoveCommand_Slow{Slow: pause.Microseconds()}})
}

// Drain implements [handover.Trail].
func (t *Trail) Drain(ctx context.Context, revision int64) error {
	if t.writing.Acquire(ctx, 1) != nil {
		return fmt.Errorf("it has %d revisions to go", t.Lag())
	}
	// The lock is released when ctx ends, but not before this call returns.
	defer func() { context.AfterFunc(ctx, func() { t.writing.Release(1) }) }()
	if err := t.settle(ctx); err != nil {
		return err
	}
	if t.awaitConfirmed(ctx, revision) != nil {
		return fmt.Errorf("the source has confirmed revision %d of %d", t.Confirmed(), revision)
	}
	// A client may have renewed any lease here a moment ago.
	lost, err := t.leases.renew(ctx, anyLease)
	if err == nil && lost > 0 {
		return fmt.Errorf("%d leases have expired on the source", lost)
	}
	return err
}
