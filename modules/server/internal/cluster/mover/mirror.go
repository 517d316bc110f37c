package mover

import (
	"context"
	"sync"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/server/internal/base/failpoint"
	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

// mirror proposes the source's changes until something fails. All that arrives
// during one proposal goes into the next.
func (l *leader) mirror(ctx context.Context, s move.State, m *source.Member) error {
	ctx, cancel := l.cfg.Source.WhileUsable(ctx, m)
	defer cancel()
	arrived := backlog{filled: wake.NewSignal(), emptied: wake.NewSignal()}
	return together(ctx, func(ctx context.Context) error {
		watch, err := m.Watch(ctx, l.revision()+1)
		if err != nil {
			return err
		}
		l.note(copying, nil)
		l.mirrored.Store(m)
		for {
			events, err := watch.Next()
			if err != nil {
				return err
			}
			if err := arrived.add(ctx, changesOf(events)); err != nil {
				return err
			}
		}
	}, func(ctx context.Context) error {
		for {
			changes, err := arrived.take(ctx)
			if err != nil {
				return err
			}
			if err := l.proposeChanges(ctx, s.Stamp, changes); err != nil {
				return err
			}
		}
	})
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

func (l *leader) proposeChanges(ctx context.Context, at move.Stamp, changes []*recordpb.MoveChange) error {
	for len(changes) > 0 {
		part := firstPart(changes)
		if err := l.propose(ctx, at, &recordpb.MoveCommand{Op: &recordpb.MoveCommand_Mirror{Mirror: part}}); err != nil {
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
