package verify

import (
	"context"
	"fmt"
	"slices"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/rungkv/rung/modules/server/internal/cluster/mover/local"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
)

// Watcher is a member of the source.
type Watcher interface {
	Watch(ctx context.Context, from int64) (source.NextEvents, error)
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
	for events := []*mvccpb.Event(nil); ; {
		if len(events) == 0 {
			if events, err = next(); err != nil {
				return err
			}
		}
		revision, n := own.Next(), 0
		for n < len(events) && events[n].Kv.GetModRevision() == revision {
			n++
		}
		if n == 0 {
			return fmt.Errorf("the source's watch has a gap: revision %d is next, and %d came", revision, events[0].Kv.GetModRevision())
		}
		if revision > c.Revision() {
			if err := catchUp(ctx); err != nil {
				return err
			}
		}
		changed, err := own.Take(ctx)
		if err != nil {
			return err
		}
		if !slices.EqualFunc(changed, events[:n], func(kv *mvccpb.KeyValue, e *mvccpb.Event) bool { return SameKey(kv, e.Kv) }) {
			return foreign(revision, events[0])
		}
		if err := equal(revision); err != nil {
			return err
		}
		events = events[n:]
	}
}

func foreign(revision int64, first *mvccpb.Event) error {
	how := "a client that can still reach the source wrote it"
	if first.Type == mvccpb.DELETE {
		how = "its lease expired there, or a client that can still reach the source deleted it"
	}
	return Diverged("revision %d of the source changed key %.100q, and is not this cluster's: %s", revision, first.Kv.Key, how)
}
