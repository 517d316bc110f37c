package mover

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

const (
	// checkpointInterval is how long a compaction may wait for the trail's record.
	checkpointInterval = 200 * time.Millisecond
	// quotaLag is a lag that the trail is given up for, when the quota is nearly used.
	quotaLag = 10000
)

// trail keeps the source equal to this cluster, until any request fails.
//
// A revision counts only once a watch of the source has shown it, equal to this
// cluster's. An answer to the replay would not do: it may be lost, and the source's
// revision alone does not tell a replayed write from someone else's.
type trail struct {
	*leader
	from   move.State
	source *source.Member
	leases *sourceLeases

	// writing is held to change the source's keys or leases, and guards unsent.
	writing lock
	unsent  history
	// confirmed is the revision through which the watch has found the source equal.
	confirmed atomic.Int64
	// spent is a moving average of the time to replay one revision.
	spent atomic.Int64
}

func (l *leader) runTrail(ctx context.Context, s move.State) error {
	m, err := l.pick(ctx, s)
	if err != nil {
		return err
	}
	ctx, cancel := l.cfg.Source.WhileUsable(ctx, m)
	defer cancel()
	t := &trail{leader: l, from: s, source: m, writing: newLock()}
	t.confirmed.Store(s.Trailed)
	reached, err := l.checkProgress(ctx, s, m)
	if err != nil {
		return err
	}
	if t.leases, err = t.listLeases(ctx); err != nil {
		return err
	}
	return together(ctx, t.leases.keepAlive, t.confirm, t.record, t.tidy, func(ctx context.Context) error {
		if err := t.awaitConfirmed(ctx, reached.revision); err != nil {
			return err
		}
		if err := l.withSource(l.liftFences)(ctx, s); err != nil {
			return err
		}
		// The replay has to know the leases' times, as an ID may have been used again.
		// Under the fence, one that has run out would get no answer.
		if _, err := t.leases.renew(ctx, anyLease); err != nil {
			return err
		}
		t.unsent = history{store: l.cfg.State.Keys, next: reached.revision + 1}
		l.trail.Store(t)
		defer l.trail.Store(nil)
		return t.replay(ctx)
	})
}

func (t *trail) lag() int64 { return max(t.revision()-t.confirmed.Load(), 0) }

func (t *trail) perRevision() time.Duration { return time.Duration(t.spent.Load()) }

func (t *trail) awaitConfirmed(ctx context.Context, revision int64) error {
	for t.confirmed.Load() < revision {
		if err := wake.Sleep(ctx, time.Millisecond); err != nil {
			return err
		}
	}
	return nil
}

// current brings the local state up to date, and fails if this trail is over.
// A leader that has been replaced may lack what its successor has replayed.
func (t *trail) current(ctx context.Context) (move.State, error) {
	if err := t.cfg.Barrier(ctx); err != nil {
		return move.State{}, err
	}
	s := t.state()
	if !s.Phase.Replays() || s.Began != t.from.Began {
		return s, move.ErrOvertaken
	}
	return s, nil
}

// confirm compares each of the source's revisions with this cluster's.
func (t *trail) confirm(ctx context.Context) error {
	own := history{store: t.cfg.State.Keys, next: t.from.Trailed + 1}
	watch, err := t.source.Watch(ctx, own.next)
	for err == nil {
		var events []*mvccpb.Event
		for events, err = watch.Next(); err == nil && len(events) > 0; {
			events, err = t.confirmNext(ctx, &own, events)
		}
	}
	if compacted, is := errors.AsType[source.Compacted](err); is {
		s, err := t.current(ctx)
		if err != nil {
			return err
		}
		if checked := max(s.Trailed, t.confirmed.Load()); checked+1 < int64(compacted) {
			return divergence(fmt.Sprintf("the source compacted its history up to revision %d, and had been checked only through %d; turn its auto-compaction off", int64(compacted), checked))
		}
		return errors.Join(t.checkpoint(ctx), compacted)
	}
	return err
}

// confirmNext checks the first revision of the events, and returns the others.
func (t *trail) confirmNext(ctx context.Context, own *history, events []*mvccpb.Event) (rest []*mvccpb.Event, err error) {
	revision, n := own.next, 0
	for n < len(events) && events[n].Kv.GetModRevision() == revision {
		n++
	}
	if n == 0 {
		return nil, fmt.Errorf("the source's watch has a gap: revision %d is next, and %d came", revision, events[0].Kv.GetModRevision())
	}
	if revision > t.revision() {
		if _, err := t.current(ctx); err != nil {
			return nil, err
		}
	}
	changed, err := own.take(ctx)
	if err != nil {
		return nil, err
	}
	if !slices.EqualFunc(changed, events[:n], func(kv *mvccpb.KeyValue, e *mvccpb.Event) bool { return sameKey(kv, e.Kv) }) {
		how := "a client that is still on the source wrote it"
		if events[0].Type == mvccpb.DELETE {
			how += ", or its lease expired there"
		}
		return nil, divergence(fmt.Sprintf("revision %d of the source changed key %.100q, and is not this cluster's: %s", revision, events[0].Kv.Key, how))
	}
	t.confirmed.Store(revision)
	return events[n:], nil
}

// record keeps the replicated state close to the confirmed revision. That lets
// clients compact, and is where the next leader starts.
func (t *trail) record(ctx context.Context) error {
	for wake.Sleep(ctx, checkpointInterval) == nil {
		if err := t.checkpoint(ctx); err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}

func (t *trail) checkpoint(ctx context.Context) error {
	confirmed := t.confirmed.Load()
	if confirmed <= t.state().Trailed {
		return nil
	}
	return t.propose(ctx, t.from.Stamp, &recordpb.MoveCommand{Op: &recordpb.MoveCommand_Trailed{Trailed: confirmed}})
}

// tidy lifts late fences, and compacts the source where this cluster has.
func (t *trail) tidy(ctx context.Context) error {
	for compacted := int64(0); wake.Sleep(ctx, pollInterval) == nil; {
		err := t.withSource(func(ctx context.Context, s move.State, m *source.Member) error {
			if err := t.liftFences(ctx, s, m); err != nil {
				return err
			}
			if revision := t.cfg.State.Keys.CompactRevision(); revision > compacted {
				if _, err := m.KV.Compact(ctx, &pb.CompactionRequest{Revision: revision}); err != nil && !errors.Is(err, rpctypes.ErrGRPCCompacted) {
					return err
				}
				compacted = revision
			}
			return nil
		})(ctx, t.from)
		if err != nil {
			return err
		}
		t.note(trailing, nil)
	}
	return context.Cause(ctx)
}

// guardQuota gives up a trail that keeps a nearly full store from being compacted.
func (l *leader) guardQuota(_ context.Context, s move.State) error {
	used, lag := l.cfg.State.LogicalBytes(), l.revision()-s.Trailed
	l.mu.Lock()
	failing := l.problems[trailing] != ""
	l.mu.Unlock()
	if used/9 > l.cfg.QuotaBytes/10 && (lag > quotaLag || lag > 0 && failing) {
		return divergence(fmt.Sprintf("the source lacked %d revisions, which could not be compacted, when the store held %d bytes of its quota of %d", lag, used, l.cfg.QuotaBytes))
	}
	return nil
}
