package uploader

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rungkv/rung/modules/server/internal/base/objectstore"
	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/cluster/tasks"
	"github.com/rungkv/rung/modules/server/internal/cluster/timeline"
)

const (
	// segmentInterval leaves as long again for the upload, within the second that may be lost.
	segmentInterval = 500 * time.Millisecond
	// lastUpload is how long the newest changes may still take when the term ends or the member stops.
	lastUpload = 2 * time.Second

	// These are the longest pauses between the tries of a failing task.
	urgentPause  = 2 * time.Second
	patientPause = time.Minute

	uploadTask tasks.Name = "upload to the backup"
)

// writer is the work of one term in which this member leads.
type writer struct {
	*Uploader
	runner tasks.Runner[struct{}]
	// snapshots and checks take a cut when one is due.
	snapshots, checks job
	// checking keeps the retention from the files that a check reads.
	checking atomic.Bool

	// These belong to the task that uploads segments. end is zero while it has to be read from the store.
	end       timeline.Header
	endBackup timeline.Backup
	records   timeline.Records
	// wrote says that this writer has recorded the leases and users since it last read the end.
	wrote bool

	// pruned belongs to the task that deletes.
	pruned time.Time

	mu       sync.Mutex
	progress progress
}

// progress is what the tasks know of the timeline.
type progress struct {
	start, end timeline.Header
	// written is when end was, by the monotonic clock.
	written time.Time
	// snapshot is the newest. otherKey says that a segment since has another key.
	snapshot timeline.Header
	otherKey bool
	check    timeline.Check
	// broken is why the timeline is to be given up, if it is.
	broken string
	// damaged says that the reason is in its files.
	damaged bool
	// segments are those that this writer has uploaded since the snapshot. They are only appended to.
	segments []timeline.Written
}

// age goes on only while segments are written, so that an outage uses up no retention.
func (p progress) age() time.Duration {
	return p.end.Age + min(time.Since(p.written), timeline.Heartbeat+time.Second)
}

func newWriter(u *Uploader) *writer {
	w := &writer{Uploader: u}
	w.snapshots.cuts, w.checks.cuts = make(chan segmentEnd, 1), make(chan segmentEnd, 1)
	w.runner = tasks.Runner[struct{}]{
		Watch:   func() (struct{}, <-chan struct{}) { return struct{}{}, nil },
		Explain: error.Error, Logger: u.cfg.Logger,
	}
	return w
}

func (w *writer) shared() progress {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.progress
}

func (w *writer) update(change func(*progress)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change(&w.progress)
	w.publish(w.progress)
}

// giveUp makes the next upload begin another timeline, unless it has already.
func (w *writer) giveUp(n timeline.Number, reason string, damaged bool) {
	w.update(func(p *progress) {
		if p.start.Timeline == n {
			p.broken, p.damaged = reason, p.damaged || damaged
		}
	})
}

func (w *writer) run(term context.Context) {
	// An upload that is cut off would leave the end in doubt, so it outlasts the term a little.
	uploading, stop := context.WithCancel(context.WithoutCancel(term))
	defer stop()
	defer context.AfterFunc(term, func() { time.AfterFunc(lastUpload, stop) })()

	task := func(name tasks.Name, interval, longestPause time.Duration, run func(context.Context) error) tasks.Task[struct{}] {
		return tasks.Task[struct{}]{
			Name: name, During: func(struct{}) bool { return true }, Interval: interval, LongestPause: longestPause,
			Run: func(ctx context.Context, _ struct{}) error { return run(ctx) },
		}
	}
	w.runner.Run(term, []tasks.Task[struct{}]{
		task(uploadTask, 0, urgentPause, func(ctx context.Context) error {
			next := time.Now().Add(segmentInterval)
			if err := w.whileRoom(uploading, func(uploading context.Context) error { return w.upload(ctx, uploading) }); err != nil {
				return err
			}
			w.runner.Works(uploadTask)
			return wake.Sleep(ctx, time.Until(next))
		}),
		task("upload a snapshot", 0, patientPause, func(ctx context.Context) error { return w.do(ctx, &w.snapshots, w.snapshot) }),
		task("check the backup", 0, patientPause, func(ctx context.Context) error { return w.do(ctx, &w.checks, w.check) }),
		task("list and prune the backup", min(max(w.cfg.Retention/4, time.Second), lookInterval), patientPause, w.maintain),
	})
	w.snapshots.drop()
	w.checks.drop()
	if !w.end.IsZero() && w.changed() {
		if c, err := w.catchUp(uploading); err == nil {
			c.close()
		}
	}
}

func (w *writer) changed() bool {
	keys := w.cfg.Parts.Keys
	_, changed := w.cfg.Journal.FirstAfter(w.end.Index)
	return changed || keys.Revision() != w.end.Revision || max(keys.CompactRevision(), 0) != w.end.Compacted
}

// upload brings the timeline up to date, and starts a snapshot or a check that is due.
func (w *writer) upload(term, ctx context.Context) error {
	const tries = 3
	for try := 1; ; try++ {
		c, err := w.advance(term, ctx)
		if err == nil {
			w.handOver(c)
			return nil
		}
		reason, isBroken := errors.AsType[broken](err)
		if isBroken {
			w.giveUp(w.end.Timeline, string(reason), false)
		}
		if w.end = (timeline.Header{}); try == tries || !isBroken && !errors.Is(err, objectstore.ErrExists) {
			return err
		}
	}
}

// advance returns the cut at which it has ended a segment, if any.
func (w *writer) advance(term, ctx context.Context) (*cut, error) {
	if w.end.IsZero() {
		if c, err := w.resume(term, ctx); c != nil || err != nil {
			return c, err
		}
	}
	switch p := w.shared(); {
	case p.broken != "":
		return nil, broken(p.broken)
	case w.changed(), w.snapshotDue(p), w.checkDue(p):
	case time.Since(p.written) < timeline.Heartbeat:
		return nil, nil
	default:
		// An empty segment says that nothing has happened, which a member that is cut off cannot know.
		if err := w.cfg.Barrier(term); err != nil {
			return nil, err
		}
		w.records = timeline.Records{}
	}
	return w.catchUp(ctx)
}

func (w *writer) catchUp(ctx context.Context) (*cut, error) {
	b := w.backup()
	c, err := w.cutAfter(w.end.Position)
	if err != nil {
		return nil, err
	}
	reason, err := c.cannotContinue(ctx, b.Keys, w.end)
	if reason != "" {
		err = broken(reason)
	} else if err == nil {
		err = w.appendThrough(ctx, b, c)
	}
	if err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

func (w *writer) handOver(c *cut) {
	switch p := w.shared(); {
	case c == nil:
	case w.snapshotDue(p):
		w.snapshots.give(segmentEnd{c, w.end, w.endBackup})
	case w.checkDue(p):
		w.checks.give(segmentEnd{c, w.end, w.endBackup})
	default:
		c.close()
	}
}
