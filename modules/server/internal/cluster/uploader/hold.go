package uploader

import (
	"context"
	"errors"
	"time"

	"github.com/rungkv/rung/modules/server/internal/base/wake"
)

const (
	// shortHold is enough for a backup that works, and is granted whatever the bounds say.
	shortHold = 2 * time.Second
	holdPoll  = 50 * time.Millisecond
	roomPoll  = time.Second
)

var errNoRoom = errors.New("it took so long that the member's disk lost half its free space")

// Hold returns when the rows of a compaction may be removed: once the backup has them, or they
// can be kept no longer. It is for [mvcc.Store.DelayRemoval].
func (u *Uploader) Hold(ctx context.Context, compaction int64) {
	for began := time.Now(); ctx.Err() == nil; _ = wake.Sleep(ctx, holdPoll) {
		uploaded := u.uploaded()
		if uploaded >= compaction {
			return
		}
		held := time.Since(began)
		if held < shortHold {
			u.askLeader(ctx) // sooner than it would
			continue
		}
		if uploaded < u.released { // the timeline cannot be continued anyway
			u.released = compaction
			return
		}
		if bound := u.bound(held); bound != "" {
			u.released = compaction
			u.cfg.Logger.Warn("removing compacted history that the backup lacks", "compaction", compaction, "uploaded", uploaded, "reason", bound)
			return
		}
	}
}

// bound returns why history can be held no longer, or "".
func (u *Uploader) bound(held time.Duration) string {
	used := u.cfg.Machine.QuotaUsed()
	switch free := u.cfg.FreeBytes(); {
	case held >= u.cfg.Hold:
		return "it has been held for --backup-hold"
	case u.cfg.QuotaBytes-used < used/3:
		return "three quarters of the quota are used"
	case free >= 0 && free < used/3:
		return "the disk is filling up"
	case u.cfg.Parts.Keys.CompactionAwaited():
		return "a client waits for a physical compaction"
	}
	return ""
}

// whileRoom runs work that holds a view, and ends it once the disk has lost half its free space. An
// engine frees nothing that a view can see, so a slow store could otherwise fill the disk.
func (u *Uploader) whileRoom(ctx context.Context, work func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		for most := int64(0); wake.Sleep(ctx, roomPoll) == nil; {
			free := u.cfg.FreeBytes()
			if most = max(most, free); free >= 0 && free < most/2 {
				cancel(errNoRoom)
			}
		}
	}()
	err := work(ctx)
	if err != nil && context.Cause(ctx) == errNoRoom {
		return errNoRoom
	}
	return err
}

func (u *Uploader) uploaded() int64 {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.known.Uploaded
}
