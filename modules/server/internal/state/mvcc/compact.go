package mvcc

import (
	"bytes"
	"context"
	"errors"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/rungkv/rung/modules/server/internal/base/failpoint"
	"github.com/rungkv/rung/modules/server/internal/base/pace"
	"github.com/rungkv/rung/modules/server/internal/layout"
)

// One batch of physical compaction examines no more than this.
const (
	sweepRows     = 128
	overtakenRows = 4096
	sweepKeyBytes = 1 << 20
)

// errReloaded ends a sweep whose backend has been replaced.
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
		if v := s.current.Load(); v.open != nil && v.swept < v.CompactRevision {
			sw := sweep{store: s, update: update, from: v.from, target: v.CompactRevision, next: link{revision: v.sweepFrom}}
			if err := sw.run(ctx, hashing); err != nil && ctx.Err() == nil && !errors.Is(err, errReloaded) {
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

// AwaitCompaction returns once the compaction at revision is physically complete.
func (s *Store) AwaitCompaction(ctx context.Context, revision int64) error {
	for {
		signal := s.compactionSignal()
		switch v := s.current.Load(); {
		case v.swept >= revision:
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

// sweep is the physical part of one compaction. It walks the changes made since
// the previous one. Each makes garbage of the value that it replaced, and a
// deletion is itself garbage; but nothing of the target revision is. Examining
// a row twice is harmless.
type sweep struct {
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

// overtaken reports whether a later compaction is ordered. The sweep then takes
// larger batches and no rests, or steady writes could make garbage faster than
// it goes.
func (s *sweep) overtaken() bool { return s.store.CompactRevision() != s.target }

func (s *sweep) givesWay() bool { return s.store.Busy() && !s.overtaken() }

func (s *sweep) batchRows() int {
	if s.overtaken() {
		return overtakenRows
	}
	return sweepRows
}

func (s *sweep) run(ctx context.Context, hashing func() bool) error {
	pacer := pace.New(pace.Leisurely, s.givesWay)
	for s.next.revision <= s.target {
		found, err := s.collect(ctx)
		if err != nil {
			return err
		}
		if err := s.write(func(w *Writer) error { return w.discard(found, min(s.next.revision, s.target)) }); err != nil {
			return err
		}
		failpoint.Reach("compaction-batch")
		pacer.Step()
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	return s.finish(ctx, hashing)
}

func (s *sweep) acquire() (*view, error) {
	v, err := s.store.acquire()
	if err != nil {
		return nil, errReloaded
	}
	if v.from != s.from {
		v.release()
		return nil, errReloaded
	}
	return v, nil
}

func (s *sweep) write(write func(*Writer) error) error {
	reloaded := false
	err := s.update(func(w *Writer) error {
		if reloaded = w.base.from != s.from; reloaded {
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
// are not held up; only the sweep removes rows.
func (s *sweep) collect(ctx context.Context) (found []garbage, err error) {
	v, err := s.acquire()
	if err != nil {
		return nil, err
	}
	defer v.release()
	past := history{src: v.src}
	defer past.close(&err)

	from, maxRows, rows, keyBytes := s.next, s.batchRows(), 0, 0
	s.next = link{revision: s.target + 1}
	err = scanHistory(ctx, v.src, from, s.target, func(r *row) (bool, error) {
		if rows == maxRows || keyBytes >= sweepKeyBytes {
			s.next = r.at
			return false, nil
		}
		rows, keyBytes = rows+1, keyBytes+len(r.key)
		if r.replaces() && r.prev.revision < s.target {
			replaced, present, err := past.find(r.prev)
			if err != nil {
				return false, err
			}
			if present {
				found = append(found, garbage{at: r.prev, size: replaced.logicalBytes()})
			}
		}
		if !r.live() && r.at.revision < s.target {
			found = append(found, garbage{r.at, r.logicalBytes(), bytes.Clone(r.key)})
		}
		return true, nil
	})
	return found, err
}

func (w *Writer) discard(found []garbage, resumeAt int64) error {
	w.sweepFrom = resumeAt
	for _, g := range found {
		w.rowKey = g.at.appendKey(w.rowKey[:0])
		if err := w.batch.Delete(layout.History, w.rowKey); err != nil {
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
		if err := w.batch.Delete(layout.Keys, indexKey(g.deleted)); err != nil {
			return err
		}
		w.changed[string(g.deleted)] = noHead
		w.uncounted = append(w.uncounted, keyTally{g.deleted, tally{rows: -1}})
	}
	return nil
}

// finish marks the compaction complete, in one batch with its hash.
func (s *sweep) finish(ctx context.Context, hashing func() bool) error {
	hashed := hashing()
	var sum Hash
	if hashed {
		v, err := s.acquire()
		if err != nil {
			return err
		}
		// A later compaction may be ordered, but it has removed nothing yet.
		completed := v.state
		completed.CompactRevision, completed.swept = s.target, s.target
		sum, err = hashHistory(ctx, pace.New(pace.Leisurely, s.givesWay).View(v.open), completed, s.target)
		v.release()
		if err != nil {
			return err
		}
	}
	return s.write(func(w *Writer) error {
		w.swept = s.target
		// A downgrade may have begun meanwhile.
		if hashed && hashing() {
			return w.recordHash(sum)
		}
		return nil
	})
}
