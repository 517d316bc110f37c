package mvcc

import (
	"bytes"
	"cmp"
	"context"
	"errors"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/base/failpoint"
	"github.com/rungkv/rung/modules/server/internal/base/pace"
	"github.com/rungkv/rung/modules/server/internal/base/timing"
	"github.com/rungkv/rung/modules/server/internal/disk/storage"
	"github.com/rungkv/rung/modules/server/internal/format/tables"
	"github.com/rungkv/rung/modules/server/internal/state/published"
)

// One batch of physical compaction examines no more than this.
const (
	compactionRows     = 128
	overtakenRows      = 4096
	compactionKeyBytes = 1 << 20
)

// errReloaded ends a compaction whose backend has been replaced.
var errReloaded = errors.New("mvcc: the store was reloaded")

// UpdateFunc runs write on a new Writer, under the lock that orders all
// writers, and then flushes, commits and publishes.
type UpdateFunc func(write func(*Writer) error) error

// RunCompaction removes compacted rows in small batches, until ctx ends (it
// then returns nil) or the storage fails. It resumes unfinished work. While
// hashing reports true, it records each compaction that it completes for
// [Store.CompactionHashes]; compactions ordered meanwhile count as one.
func (s *Store) RunCompaction(ctx context.Context, update UpdateFunc, hashing func() bool) error {
	for ctx.Err() == nil {
		signal := s.compactionSignal()
		if v := s.current.Get(); v.open != nil && v.completed < v.CompactRevision {
			c := compactor{store: s, update: update, from: v.from, target: v.CompactRevision, next: link{revision: v.resumeAt}}
			if err := c.run(ctx, hashing); err != nil && ctx.Err() == nil && !errors.Is(err, errReloaded) {
				return err
			}
			continue
		}
		select {
		case <-signal:
		case <-ctx.Done():
		}
	}
	return nil
}

// DelayRemoval makes [Store.RunCompaction], which must not have started, call wait before it
// removes the rows of a compaction. Until wait returns, [ScanFrom] finds them.
func (s *Store) DelayRemoval(wait func(ctx context.Context, compaction int64)) { s.delay = wait }

// RemovalDelayed reports whether compacted rows are being kept, which may last long.
func (s *Store) RemovalDelayed() bool { return s.delayed.Load() }

// CompactionAwaited reports whether a client waits for a physical compaction.
func (s *Store) CompactionAwaited() bool { return s.awaiting.Load() > 0 }

// DemandCompaction is [Store.AwaitCompaction] for a client, which a delay of the removal gives way to.
func (s *Store) DemandCompaction(ctx context.Context, revision int64) error {
	s.awaiting.Add(1)
	defer s.awaiting.Add(-1)
	return s.AwaitCompaction(ctx, revision)
}

// AwaitCompaction returns once the compaction at revision is physically complete.
func (s *Store) AwaitCompaction(ctx context.Context, revision int64) error {
	for {
		signal := s.compactionSignal()
		switch v := s.current.Get(); {
		case v.completed >= revision:
			return nil
		case v.open == nil:
			return rpctypes.ErrGRPCStopped
		}
		select {
		case <-signal:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// CompleteCompaction removes the compacted rows of a store that is not running.
func CompleteCompaction(ctx context.Context, b backend.Backend) (Summary, error) {
	s := New(published.New())
	if err := s.Load(b); err != nil {
		return Summary{}, err
	}
	defer s.Close()
	update := func(write func(*Writer) error) error {
		var w *Writer
		err := storage.Write(b, func(batch backend.Batch) error {
			w = s.Writer(batch)
			return cmp.Or(write(w), w.Flush())
		})
		if err != nil {
			return err
		}
		return w.Publish()
	}
	c := compactor{store: s, update: update, from: s.current.Get().from, target: s.CompactRevision()}
	err := c.run(ctx, func() bool { return false })
	return s.Summary(), err
}

// compactor does the physical part of one compaction. It walks the changes since
// the previous one. Each makes garbage of the value that it replaced, and a
// deletion is itself garbage; but nothing of the target revision is. Examining
// a row twice is harmless.
type compactor struct {
	store  *Store
	update UpdateFunc
	from   *attachment
	target int64
	next   link
}

// garbage is a History row to remove.
type garbage struct {
	at   link
	size int64
	// deleted is the key, if the row is a deletion.
	deleted []byte
}

// overtaken reports whether a later compaction is ordered. The compactor then
// takes larger batches and no rests, or steady writes could make garbage faster
// than it goes.
func (c *compactor) overtaken() bool { return c.store.CompactRevision() != c.target }

func (c *compactor) givesWay() bool { return c.store.Busy() && !c.overtaken() }

func (c *compactor) batchRows() int {
	if c.overtaken() {
		return overtakenRows
	}
	return compactionRows
}

func (c *compactor) run(ctx context.Context, hashing func() bool) error {
	if c.store.delay != nil {
		c.store.delayed.Store(true)
		c.store.delay(ctx, c.target)
		c.store.delayed.Store(false)
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	defer c.store.metrics.compaction.Since(timing.Now())
	if err := c.keepHash(ctx); err != nil {
		return err
	}
	pacer := pace.New(pace.Housekeeping, c.givesWay)
	for c.next.revision <= c.target {
		found, err := c.collect(ctx)
		if err != nil {
			return err
		}
		if err := c.write(func(w *Writer) error { return w.discard(found, min(c.next.revision, c.target)) }); err != nil {
			return err
		}
		c.store.metrics.compactedRows.Add(float64(len(found)))
		failpoint.Reach("compaction-batch")
		pacer.Step()
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	return c.finish(ctx, hashing)
}

// keepHash records what [Store.HashKV] needs of the rows that are about to go.
func (c *compactor) keepHash(ctx context.Context) error {
	v, err := c.acquire()
	if err != nil {
		return err
	}
	defer v.release()
	if v.formerCompaction == 0 || v.CompactRevision != c.target {
		return nil
	}
	h, err := v.hashBeforeCompaction(ctx, pace.New(pace.Housekeeping, c.givesWay).View(v.open))
	if err == nil {
		v.from.beforeCompaction.Store(&h)
	}
	return err
}

func (c *compactor) acquire() (*view, error) {
	v, err := c.store.acquire()
	if err != nil {
		return nil, errReloaded
	}
	if v.from != c.from {
		v.release()
		return nil, errReloaded
	}
	return v, nil
}

func (c *compactor) write(write func(*Writer) error) error {
	defer c.store.metrics.compactionPause.Since(timing.Now())
	reloaded := false
	err := c.update(func(w *Writer) error {
		if reloaded = w.base.from != c.from; reloaded {
			return nil
		}
		return write(w)
	})
	if err == nil && reloaded {
		return errReloaded
	}
	return err
}

// collect finds the next batch of garbage. It reads a view, so that writers
// are not held up; only the compactor removes rows.
func (c *compactor) collect(ctx context.Context) (found []garbage, err error) {
	v, err := c.acquire()
	if err != nil {
		return nil, err
	}
	defer v.release()
	past := history{src: v.src}
	defer past.close(&err)

	from, maxRows, rows, keyBytes := c.next, c.batchRows(), 0, 0
	c.next = link{revision: c.target + 1}
	err = scanHistory(ctx, v.src, from, c.target, func(r *row) (bool, error) {
		if rows == maxRows || keyBytes >= compactionKeyBytes {
			c.next = r.at
			return false, nil
		}
		rows, keyBytes = rows+1, keyBytes+len(r.key)
		if r.replaces() && r.prev.revision < c.target {
			replaced, present, err := past.find(r.prev)
			if err != nil {
				return false, err
			}
			if present {
				found = append(found, garbage{at: r.prev, size: replaced.logicalBytes()})
			}
		}
		if !r.live() && r.at.revision < c.target {
			found = append(found, garbage{r.at, r.logicalBytes(), bytes.Clone(r.key)})
		}
		return true, nil
	})
	return found, err
}

func (w *Writer) discard(found []garbage, resumeAt int64) error {
	w.resumeAt = resumeAt
	for _, g := range found {
		w.rowKey = g.at.appendKey(w.rowKey[:0])
		if err := w.batch.Delete(tables.History, w.rowKey); err != nil {
			return err
		}
		w.LogicalBytes -= g.size
		if g.deleted == nil {
			continue
		}
		h, err := w.head(g.deleted)
		if err != nil {
			return err
		}
		if h.at != g.at {
			continue // the key has been created again
		}
		if err := w.batch.Delete(tables.Keys, indexKey(g.deleted)); err != nil {
			return err
		}
		w.changed[string(g.deleted)] = noHead
		w.noteLongKey(g.deleted, noHead)
		w.uncounted = append(w.uncounted, keyTally{g.deleted, tally{rows: -1}})
	}
	return nil
}

// finish marks the compaction complete, in one batch with its hash.
func (c *compactor) finish(ctx context.Context, hashing func() bool) error {
	hashed := hashing()
	var sum Hash
	if hashed {
		v, err := c.acquire()
		if err != nil {
			return err
		}
		// A later compaction may be ordered, but it has removed nothing yet.
		after := v.state
		after.CompactRevision, after.completed = c.target, c.target
		sum, err = hashHistory(ctx, pace.New(pace.Housekeeping, c.givesWay).View(v.open), after, c.target)
		v.release()
		if err != nil {
			return err
		}
	}
	return c.write(func(w *Writer) error {
		w.completed = c.target
		c.store.metrics.lastCompaction.SetToCurrentTime()
		// A downgrade may have begun meanwhile.
		if hashed && hashing() {
			return w.recordHash(sum)
		}
		return nil
	})
}
