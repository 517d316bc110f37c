package follow

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rungkv/rung/modules/server/internal/base/failpoint"
	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/local"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/verify"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

// MirrorSource is a member of the source.
type MirrorSource interface {
	verify.Watcher
	leaseDescriber
}

// Mirror proposes the source's changes until something fails. All that arrives during
// one proposal goes into the next. It calls watching once the watch is open, and admit
// before it proposes the changes through a revision.
func Mirror(ctx context.Context, c *local.Cluster, s move.State, m MirrorSource, watching func(), admit func(context.Context, int64) error) error {
	arrived := backlog{filled: wake.NewSignal(), emptied: wake.NewSignal()}
	both, ctx := errgroup.WithContext(ctx)
	both.Go(func() error {
		next, err := m.Watch(ctx, c.Revision()+1)
		if err != nil {
			return err
		}
		for watching(); ; {
			revisions, err := next()
			if err != nil {
				return err
			}
			if err := arrived.add(ctx, revisions); err != nil {
				return err
			}
		}
	})
	both.Go(func() error {
		for {
			revisions, err := arrived.take(ctx)
			if err == nil && len(revisions) > 0 {
				err = admit(ctx, revisions[len(revisions)-1].Number)
			}
			if err != nil {
				return err
			}
			err = proposeRevisions(ctx, c, s.Stamp, revisions, func(changes []*recordpb.MoveChange) error { return storeLeasesOf(ctx, c, m, changes) })
			if err != nil {
				return err
			}
			if c.InPlace && c.State().SourceOpen() {
				arrived.gather(ctx)
			}
		}
	})
	return both.Wait()
}

// proposeRevisions shows each command's changes to prepare, unless that is nil, and
// then proposes it.
func proposeRevisions(ctx context.Context, c *local.Cluster, at move.Stamp, revisions []source.Revision, prepare func([]*recordpb.MoveChange) error) error {
	p := packer{propose: func(part *recordpb.MoveChanges) error {
		if prepare != nil {
			if err := prepare(part.Changes); err != nil {
				return err
			}
		}
		err := c.Propose(ctx, at, &recordpb.MoveCommand{Op: &recordpb.MoveCommand_Mirror{Mirror: part}})
		if err == nil && part.More {
			failpoint.Reach("move-staged")
		}
		return err
	}}
	if c.Closes() { // which came with the same release as runs
		p.copy = c.Parts.Keys
	}
	return p.pack(ctx, revisions)
}

// backlog holds a bounded number of changes between one writer and one reader.
type backlog struct {
	filled, emptied wake.Signal

	mu        sync.Mutex
	revisions []source.Revision
	size      int
}

func (b *backlog) add(ctx context.Context, revisions []source.Revision) error {
	b.mu.Lock()
	b.revisions = append(b.revisions, revisions...)
	for _, r := range revisions {
		b.size += len(r.Events)
	}
	full := b.size >= commandBytes
	b.mu.Unlock()
	b.filled.Raise()
	for full {
		select {
		case <-b.emptied:
		case <-ctx.Done():
			return ctx.Err()
		}
		b.mu.Lock()
		full = b.size > 0
		b.mu.Unlock()
	}
	return nil
}

// gather waits for more changes, unless the backlog fills. A round through the log costs
// far more than a change, and no client waits for the copy while calls pass through.
func (b *backlog) gather(ctx context.Context) {
	const step, steps = 10 * time.Millisecond, 10
	for range steps {
		b.mu.Lock()
		halfFull := b.size >= commandBytes/2
		b.mu.Unlock()
		if halfFull || wake.Sleep(ctx, step) != nil {
			return
		}
	}
}

// take waits for the writer's signal, and empties the backlog. The result may be empty.
func (b *backlog) take(ctx context.Context) (revisions []source.Revision, err error) {
	select {
	case <-b.filled:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	revisions, b.revisions, b.size = b.revisions, nil, 0
	b.emptied.Raise()
	return revisions, nil
}
