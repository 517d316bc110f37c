package uploader

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/cluster/journal"
	"github.com/rungkv/rung/modules/server/internal/cluster/timeline"
	"github.com/rungkv/rung/modules/server/internal/state/auth"
	"github.com/rungkv/rung/modules/server/internal/state/lease"
	"github.com/rungkv/rung/modules/server/internal/state/machine"
	"github.com/rungkv/rung/modules/server/internal/state/move"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// maxClockStep is how far a timeline's end may lie in the future, as when the leaders' clocks differ.
const maxClockStep = time.Minute

// These are some of the reasons why a timeline cannot be continued.
const (
	historyRemoved = "the history that the backup lacked was compacted, and could be held no longer"
	jumped         = "the revision has jumped, as after a restore"
	otherHistory   = "its end is no part of this cluster's history"
)

var (
	errPartialCopy = errors.New("the cluster has yet to copy all of the one that it follows")
	errSuspect     = errors.New("a CORRUPT alarm says that the leader's data may be wrong")
)

// cut is the state at one moment, with the journal that leads to it.
type cut struct {
	view backend.View
	machine.Step
	compacted int64
	time      time.Time
	move      move.State

	// entries follow the position that the cut was taken after. Unless they are complete, some
	// changes of leases and users since then are unknown.
	entries  []journal.Entry
	complete bool
}

func (u *Uploader) cutAfter(end timeline.Position) (_ *cut, err error) {
	if u.cfg.AwaitsSeeding() {
		return nil, errPartialCopy
	}
	c, parts := new(cut), u.cfg.Parts
	c.view, err = u.cfg.Machine.ViewWith(func() {
		c.Step = machine.Step{Index: u.cfg.Machine.Position().Index, Revision: parts.Keys.Revision()}
		c.compacted, c.move, c.time = max(parts.Keys.CompactRevision(), 0), parts.Move.Current(), u.cfg.Host.Now().UTC().Truncate(time.Microsecond)
		if end.Revision != 0 {
			c.entries, c.complete = u.cfg.Journal.After(machine.Step{Index: end.Index, Revision: end.Revision})
		}
	})
	if err != nil {
		return nil, err
	}
	switch {
	case c.move.Phase.Active() && !c.move.Whole:
		err = errPartialCopy
	case parts.Alarms.Suspects(u.cfg.Self):
		err = errSuspect
	default:
		return c, nil
	}
	c.close()
	return nil, err
}

// close may be called twice.
func (c *cut) close() {
	if c.view != nil {
		_ = c.view.Close() // nothing was written, and a failed engine stops the member
		c.view = nil
	}
}

// fingerprint tells this history from others that have reached a revision.
func (c *cut) fingerprint(ctx context.Context, keys timeline.Keys, key timeline.KeyID, revision int64) (timeline.Digest, error) {
	var first []byte
	found := errors.New("found")
	err := mvcc.ScanFrom(ctx, c.view, revision, 0, revision, func(change mvcc.Change) error {
		first = append(append(fmt.Appendf(nil, "%d %d ", change.KV.Version, len(change.KV.Key)), change.KV.Key...), change.KV.Value...)
		return found
	})
	if err != nil && err != found {
		return "", err
	}
	return keys.Fingerprint(key, first), nil
}

// cannotContinue returns why the history from a segment's end to the cut cannot be written, or "".
func (c *cut) cannotContinue(ctx context.Context, keys timeline.Keys, end timeline.Header) (reason string, err error) {
	gaps, err := mvcc.ReadGaps(c.view)
	if err != nil {
		return "", err
	}
	removed, err := mvcc.ReadRemoved(c.view)
	if err != nil {
		return "", err
	}
	change, err := c.fingerprint(ctx, keys, end.Key, end.Revision)
	switch {
	case err != nil:
		return "", err
	case len(gaps) > 0 && gaps[len(gaps)-1].End > end.Revision:
		return jumped, nil
	case c.move.Snapshot > end.Revision:
		return "a move has copied its source again", nil
	case removed > end.Revision:
		return historyRemoved, nil
	case !keys.Has(end.Key) && end.Key == "":
		return "the backup is now encrypted", nil
	case !keys.Has(end.Key):
		return fmt.Sprintf("it is encrypted with key %s, which the leader lacks", end.Key), nil
	case end.Index > c.Index || end.Revision > c.Revision || change != end.Change:
		return otherHistory, nil
	case end.Time.Sub(c.time) > maxClockStep:
		return "the leader's clock is behind its last time, " + timeline.FormatTime(end.Time), nil
	}
	return "", nil
}

// addLeases grants every lease, and lets the caller end a file after each.
func (c *cut) addLeases(to *timeline.Records, added func() error) error {
	return lease.Export(c.view, func(l lease.Record) error {
		to.AddLease(lease.Change{Record: l})
		return added()
	})
}

func (c *cut) addAuth(to *timeline.Records) error {
	state, err := auth.Export(c.view)
	to.ReplaceAuth(state)
	return err
}
