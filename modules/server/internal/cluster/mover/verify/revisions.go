package verify

import (
	"context"
	"fmt"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/rungkv/rung/modules/server/internal/cluster/mover/local"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// Watcher is a member of the source.
type Watcher interface {
	Watch(ctx context.Context, from int64) (source.NextRevisions, error)
}

// Revisions compares each of the source's revisions, from one on, with this cluster's,
// and calls equal for it. It ends only with an error, which may be one of equal's.
// Before it calls a revision foreign that this member lacks, it calls catchUp.
func Revisions(ctx context.Context, c *local.Cluster, m Watcher, from int64, catchUp func(context.Context) error, equal func(revision int64) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	next, err := m.Watch(ctx, from)
	if err != nil {
		return err
	}
	own := c.Parts.Keys.Cursor(from)
	for {
		revisions, err := next()
		if err != nil {
			return err
		}
		for _, theirs := range revisions {
			if theirs.Number != own.Next() {
				return fmt.Errorf("the source's watch has a gap: revision %d is next, and %d came", own.Next(), theirs.Number)
			}
			if theirs.Number > c.Revision() {
				if err := catchUp(ctx); err != nil {
					return err
				}
			}
			if err := compareRevision(ctx, own, theirs); err != nil {
				return err
			}
			if err := equal(theirs.Number); err != nil {
				return err
			}
		}
	}
}

// compareRevision takes one change at a time, as there may be millions.
func compareRevision(ctx context.Context, own *mvcc.Cursor, theirs source.Revision) error {
	rest, kv := theirs.Events, new(mvccpb.KeyValue)
	err := own.Visit(ctx, func(ours *mvccpb.KeyValue) error {
		if rest = rest.Cut(kv); !SameKey(ours, kv) {
			return foreign(theirs)
		}
		return nil
	})
	if err == nil && len(rest) > 0 {
		return foreign(theirs)
	}
	return err
}

func foreign(r source.Revision) error {
	how, first := "a client that can still reach the source wrote it", new(mvccpb.KeyValue)
	if r.Events.Cut(first); first.Version == 0 {
		how = "its lease expired there, or a client that can still reach the source deleted it"
	}
	return Diverged("revision %d of the source changed key %.100q, and is not this cluster's: %s", r.Number, first.Key, how)
}
