// Package trail keeps the source equal to this cluster while that decides.
//
// It replays one transaction for each revision. A revision counts only once a watch of
// the source has shown it, equal to this cluster's. An answer to the replay would not
// do: it may be lost, and the source's revision alone does not tell a replayed write
// from someone else's.
package trail

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/handover"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/local"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/verify"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/move"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

const (
	// checkpointInterval is how long a compaction may wait for the trail's record.
	checkpointInterval = 200 * time.Millisecond
	tidyInterval       = time.Second
)

// Source is a member of the source.
type Source interface {
	verify.Source
	verify.Watcher
	handover.Fences
	leaseSource
	Txn(context.Context, *pb.TxnRequest) (*pb.TxnResponse, error)
	Compact(context.Context, *pb.CompactionRequest) error
	Compaction(ctx context.Context, above int64) (int64, error)
}

// Trail is one run of the replay, which lasts until any request fails.
type Trail struct {
	local  *local.Cluster
	from   move.State
	source Source
	leases *leases

	// writing is held to change the source's keys or leases, and guards unsent.
	writing *semaphore.Weighted
	unsent  *mvcc.Cursor
	// confirmed is the revision through which the source has been found equal.
	confirmed atomic.Int64
	// spent is a moving average of the time to replay one revision.
	spent  atomic.Int64
	broken atomic.Bool
}

// Run trails from state s on. It calls replaying once the source's revisions have been
// checked, and again for as long as all goes well.
func Run(ctx context.Context, c *local.Cluster, s move.State, m Source, replaying func(*Trail)) error {
	t := &Trail{local: c, from: s, source: m, writing: semaphore.NewWeighted(1)}
	t.confirmed.Store(s.Trailed)
	reached, err := verify.Progress(ctx, c, s, m)
	if err != nil {
		return err
	}
	if t.leases, err = listLeases(ctx, m, t.current); err != nil {
		return err
	}
	all, ctx := errgroup.WithContext(ctx)
	run := func(part func(context.Context) error) {
		all.Go(func() error {
			defer t.broken.Store(true)
			return part(ctx)
		})
	}
	run(t.leases.keepAlive)
	run(t.record)
	run(func(ctx context.Context) error { return t.confirm(ctx, reached.Revision) })
	run(func(ctx context.Context) error {
		if err := t.prepare(ctx, reached.Revision); err != nil {
			return err
		}
		replaying(t)
		run(func(ctx context.Context) error { return t.tidy(ctx, func() { replaying(t) }) })
		return t.replay(ctx)
	})
	return all.Wait()
}

// prepare returns when the replay can go on after the source's revision.
func (t *Trail) prepare(ctx context.Context, reached int64) error {
	if err := t.awaitConfirmed(ctx, reached); err != nil {
		return err
	}
	if err := handover.LiftFences(ctx, t.local.ID, t.from, t.source); err != nil {
		return err
	}
	t.unsent = t.local.Parts.Keys.Cursor(reached + 1)
	// The replay has to know the leases' times, as an ID may have been used again.
	// Under the fence, one that has run out would get no answer.
	_, err := t.leases.renew(ctx, anyLease)
	return err
}

// Confirmed returns the revision through which the source has been found equal.
func (t *Trail) Confirmed() int64 { return t.confirmed.Load() }

// Lag returns the number of revisions after that.
func (t *Trail) Lag() int64 { return max(t.local.Revision()-t.Confirmed(), 0) }

func (t *Trail) awaitConfirmed(ctx context.Context, revision int64) error {
	for t.Confirmed() < revision {
		if err := wake.Sleep(ctx, time.Millisecond); err != nil {
			return err
		}
	}
	return nil
}

// current brings the local state up to date, and fails if this trail is over.
// A leader that has been replaced may lack what its successor has replayed.
func (t *Trail) current(ctx context.Context) error {
	if err := t.local.Barrier(ctx); err != nil {
		return err
	}
	if !t.from.KeepsTrail(t.local.State()) {
		return move.ErrOvertaken
	}
	return nil
}

// confirm compares each of the source's revisions with this cluster's.
func (t *Trail) confirm(ctx context.Context, reached int64) error {
	if err := t.skipCompacted(ctx, reached); err != nil {
		return err
	}
	err := verify.Revisions(ctx, t.local, t.source, t.Confirmed()+1, t.current, func(revision int64) error {
		t.confirmed.Store(revision)
		return nil
	})
	if _, compacted := errors.AsType[source.Compacted](err); compacted {
		return errors.Join(err, t.checkpoint(ctx))
	}
	return err
}

// skipCompacted compares all keys at the source's revision, if the source has compacted
// away changes that were not confirmed.
func (t *Trail) skipCompacted(ctx context.Context, reached int64) error {
	if reached <= t.Confirmed() {
		return nil
	}
	compacted, err := t.source.Compaction(ctx, t.Confirmed()+1)
	if err != nil || compacted == 0 {
		return err
	}
	if err := t.current(ctx); err != nil {
		return err
	}
	if own := t.local.Revision(); reached > own {
		return verify.Diverged("the source is at revision %d, which is past this cluster's %d", reached, own)
	}
	if _, err := verify.Keys(ctx, t.local, t.source, reached); err != nil {
		return err
	}
	t.confirmed.Store(reached)
	return nil
}

// record keeps the replicated state close to the confirmed revision. That lets
// clients compact, and is where the next leader starts.
func (t *Trail) record(ctx context.Context) error {
	for wake.Sleep(ctx, checkpointInterval) == nil {
		if err := t.checkpoint(ctx); err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}

func (t *Trail) checkpoint(ctx context.Context) error {
	confirmed := t.Confirmed()
	if confirmed <= t.local.State().Trailed {
		return nil
	}
	return t.local.Propose(ctx, t.from.Stamp, &recordpb.MoveCommand{Op: &recordpb.MoveCommand_Trailed{Trailed: confirmed}})
}

// tidy lifts late fences, and compacts the source where this cluster has.
func (t *Trail) tidy(ctx context.Context, works func()) error {
	for compacted := int64(0); wake.Sleep(ctx, tidyInterval) == nil; works() {
		if err := handover.LiftFences(ctx, t.local.ID, t.from, t.source); err != nil {
			return err
		}
		if revision := t.local.Parts.Keys.CompactRevision(); revision > compacted && t.from.KeepsTrail(t.local.State()) {
			if err := t.source.Compact(ctx, &pb.CompactionRequest{Revision: revision}); err != nil {
				return fmt.Errorf("compact the source: %s", source.Explain(err))
			}
			compacted = revision
		}
	}
	return context.Cause(ctx)
}

// GuardQuota gives up a trail that keeps a nearly full store from being compacted.
func GuardQuota(c *local.Cluster, s move.State, failing bool) error {
	// A trail that works, and lacks no more than this, soon lets the compaction go on.
	const passingLag = 10000
	used, lag := c.Parts.LogicalBytes(), c.Revision()-s.Trailed
	if used/9 > c.QuotaBytes/10 && (lag > passingLag || lag > 0 && failing) {
		return verify.Diverged("the source lacked %d revisions, which could not be compacted, when the store held %d bytes of its quota of %d", lag, used, c.QuotaBytes)
	}
	return nil
}
