package past

import (
	"bytes"
	"context"
	"log/slog"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/disk/scratch"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

const (
	// A copy that is not used for keepFor is dropped, and after yieldAfter it gives way to another.
	keepFor    = time.Minute
	yieldAfter = 10 * time.Second
	// awaitFor is how long a call waits for a copy before it reports the progress.
	awaitFor = 500 * time.Millisecond
	// A revision that is younger than uploadWithin may still be on its way to the backup.
	uploadWithin = 5 * time.Second
	uploadPoll   = 200 * time.Millisecond
)

// Point is a state that the backup holds.
type Point struct {
	Revision int64
	Time     time.Time
	// WholeAfter is the revision after which History lacks no change.
	WholeAfter int64
	// History visits the changes through the point, in order. Each is valid only during its visit.
	History func(ctx context.Context, progress func(done, total int64), visit func(mvcc.Change) error) error
}

// CopiesConfig is what [Copies] needs.
type CopiesConfig struct {
	// Find looks in the backup for a revision or, if that is zero, for a time.
	Find    func(ctx context.Context, revision int64, at time.Time) (Point, error)
	Scratch scratch.Backends
	Keys    *mvcc.Store
	// Age is the time since the member reached a revision.
	Age    func(revision int64) time.Duration
	Logger *slog.Logger
}

// Copies keeps at most one copy of keys from the backup.
type Copies struct {
	cfg     CopiesConfig
	ordered wake.Signal

	mu      sync.Mutex
	current *keysCopy
	// used is when current was last asked for, and finished says that its last page was read then.
	used     time.Time
	finished bool
	stopped  bool
}

// NewCopies returns a holder that works while [Copies.Run] runs.
func NewCopies(cfg CopiesConfig) *Copies { return &Copies{cfg: cfg, ordered: wake.NewSignal()} }

// contents says what a copy holds.
type contents struct {
	selection admin.Selection
	revision  int64
	// since, unless it is zero, adds which keys have existed from that revision on.
	since int64
}

func (c contents) sameKeys(o contents) bool {
	return c.revision == o.revision && c.selection.Namespace == o.selection.Namespace && bytes.Equal(c.selection.Prefix, o.selection.Prefix)
}

// Run makes the copies, one after another, and deletes each before it begins the next.
func (c *Copies) Run(ctx context.Context) {
	var idle <-chan time.Time
	var running *keysCopy
	for stopped := false; !stopped; {
		select {
		case <-ctx.Done():
		case <-c.ordered:
		case <-idle:
		}
		c.mu.Lock()
		left := keepFor - time.Since(c.used)
		if stopped = ctx.Err() != nil; stopped || left <= 0 {
			c.current = nil
		}
		wanted := c.current
		c.stopped = stopped
		c.mu.Unlock()

		if wanted != running && running != nil {
			if err := running.close(); err != nil {
				c.cfg.Logger.Warn("could not delete the keys that were copied from the backup", "error", err)
			}
		}
		if wanted != running && wanted != nil {
			wanted.start(ctx, c)
		}
		if running, idle = wanted, nil; running != nil {
			idle = time.After(left)
		}
	}
}

// claim returns the copy with some contents, which may be a new one, or nil if another is in use.
func (c *Copies) claim(wanted contents) (*keysCopy, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	held := c.current
	switch {
	case c.stopped:
		return nil, rpctypes.ErrGRPCStopped
	case held != nil && held.sameKeys(wanted) && (wanted.since == 0 || wanted.since == held.since):
	case held == nil, held.sameKeys(wanted) && held.since == 0, c.finished, time.Since(c.used) > yieldAfter:
		c.current = newCopy(wanted)
		c.ordered.Raise()
	default:
		return nil, nil
	}
	c.used, c.finished = time.Now(), false
	return c.current, nil
}

// fill gives a page its keys from the backup, or else says how far their copy has come.
func (c *Copies) fill(ctx context.Context, wanted contents, request admin.KeysRequest, page *admin.KeysPage) error {
	held, err := c.claim(wanted)
	if err != nil {
		return err
	}
	if held == nil {
		page.Preparing = &admin.Preparation{Queued: true}
		return nil
	}
	select {
	case <-held.built:
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(awaitFor):
		page.Preparing = &admin.Preparation{Percent: int(held.percent.Load())}
		return nil
	}
	if held.err == nil {
		page.Keys, page.Next, err = held.page(ctx, spanOf(request), wanted.since != 0)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.current != held:
		return status.Error(codes.Unavailable, "rung: the keys that were copied from the backup have been dropped; ask again")
	case held.err != nil:
		c.current = nil // so that the next call tries again
		c.ordered.Raise()
		return unavailable("revision %d has been compacted, and could not be read from the backup: %v", wanted.revision, held.err)
	}
	c.finished = err == nil && page.Next == nil && len(request.Until) == 0
	return err
}

// find looks for a revision in the backup, and waits for one that is about to arrive there.
func (c *Copies) find(ctx context.Context, revision int64) (Point, error) {
	ctx, cancel := context.WithTimeout(ctx, findFor)
	defer cancel()
	for {
		point, err := c.cfg.Find(ctx, revision, time.Time{})
		if err == nil || c.cfg.Age(revision) > uploadWithin || wake.Sleep(ctx, uploadPoll) != nil {
			return point, err
		}
	}
}
