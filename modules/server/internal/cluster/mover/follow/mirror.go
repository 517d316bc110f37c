package follow

import (
	"context"
	"sync"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/server/internal/base/failpoint"
	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/local"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/verify"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

// commandBytes of changes close a command.
const commandBytes = 1 << 20

// MirrorSource is a member of the source.
type MirrorSource interface {
	verify.Watcher
	leaseDescriber
}

// Mirror proposes the source's changes until something fails. All that arrives during
// one proposal goes into the next. It calls watching once the watch is open.
func Mirror(ctx context.Context, c *local.Cluster, s move.State, m MirrorSource, watching func()) error {
	arrived := backlog{filled: wake.NewSignal(), emptied: wake.NewSignal()}
	both, ctx := errgroup.WithContext(ctx)
	both.Go(func() error {
		next, err := m.Watch(ctx, c.Revision()+1)
		if err != nil {
			return err
		}
		for watching(); ; {
			events, err := next()
			if err != nil {
				return err
			}
			if err := arrived.add(ctx, changesOf(events)); err != nil {
				return err
			}
		}
	})
	both.Go(func() error {
		for {
			changes, err := arrived.take(ctx)
			if err != nil {
				return err
			}
			if err := storeLeasesOf(ctx, c, m, changes); err != nil {
				return err
			}
			if err := proposeChanges(ctx, c, s.Stamp, changes); err != nil {
				return err
			}
		}
	})
	return both.Wait()
}

// changesOf numbers the events of whole revisions by their position.
func changesOf(events []*mvccpb.Event) []*recordpb.MoveChange {
	changes := make([]*recordpb.MoveChange, len(events))
	for i, e := range events {
		changes[i] = move.Change(e.Kv.GetModRevision(), 0, e.Kv)
		if i > 0 && changes[i-1].Revision == changes[i].Revision {
			changes[i].Sub = changes[i-1].Sub + 1
		}
	}
	return changes
}

func proposeChanges(ctx context.Context, c *local.Cluster, at move.Stamp, changes []*recordpb.MoveChange) error {
	for len(changes) > 0 {
		part := firstPart(changes)
		if err := c.Propose(ctx, at, &recordpb.MoveCommand{Op: &recordpb.MoveCommand_Mirror{Mirror: part}}); err != nil {
			return err
		}
		if part.More {
			failpoint.Reach("move-staged")
		}
		changes = changes[len(part.Changes):]
	}
	return nil
}

// firstPart returns as many whole revisions as fill a command, or else a part of
// the first.
func firstPart(changes []*recordpb.MoveChange) *recordpb.MoveChanges {
	n := 0
	for size := 0; n < len(changes) && size < commandBytes; n++ {
		size += proto.Size(changes[n])
	}
	cut := n < len(changes) && changes[n].Sub > 0
	if cut && changes[0].Revision != changes[n].Revision {
		n, cut = n-int(changes[n].Sub), false
	}
	return &recordpb.MoveChanges{Changes: changes[:n], More: cut}
}

// backlog holds a bounded number of changes between one writer and one reader.
type backlog struct {
	filled, emptied wake.Signal

	mu      sync.Mutex
	changes []*recordpb.MoveChange
	size    int
}

func (b *backlog) add(ctx context.Context, changes []*recordpb.MoveChange) error {
	size := proto.Size(&recordpb.MoveChanges{Changes: changes})
	b.mu.Lock()
	b.changes, b.size = append(b.changes, changes...), b.size+size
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

// take may return nothing.
func (b *backlog) take(ctx context.Context) (changes []*recordpb.MoveChange, err error) {
	select {
	case <-b.filled:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	changes, b.changes, b.size = b.changes, nil, 0
	b.emptied.Raise()
	return changes, nil
}
