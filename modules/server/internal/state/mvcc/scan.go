package mvcc

import (
	"bytes"
	"context"
	"math"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/format/tables"
)

// A scan of the past queues keys, and searches History for them together. The
// longer the queue, the closer together are the rows that it needs.
const (
	minQueuedKeys  = 16
	maxQueuedBytes = 32 << 20
	// queueStepBytes is how much of the read's allowance the queue takes at a time.
	queueStepBytes    = 32 << 10
	queuedKeyOverhead = 120
)

// allKeys is the number of keys that a scan without a limit wants.
const allKeys = math.MaxInt64

// keyVisitor is told of one key, which is valid only during the call. It
// returns false to end the scan.
type keyVisitor func(key []byte, m meta) (bool, error)

// scan visits, in order, the keys in span that existed at revision.
func (r *reader) scan(ctx context.Context, span Span, revision int64, visit keyVisitor) error {
	return r.scanFirst(ctx, span, revision, allKeys, visit)
}

// scanFirst is scan for a visitor that expects to stop after wanted keys.
func (r *reader) scanFirst(ctx context.Context, span Span, revision, wanted int64, visit keyVisitor) (err error) {
	s := r.newScanner(ctx, revision, wanted, visit)
	defer s.past.close(&err)
	if err := s.scan(ctx, span); err != nil {
		return err
	}
	return s.flush(ctx)
}

// scanner finds the keys that existed at one revision.
type scanner struct {
	*reader
	past      history
	revision  int64
	allowance Allowance

	// visit is nil if the keys are only counted.
	visit   keyVisitor
	stopped bool
	// seen counts the keys examined, and found those of them that existed.
	wanted, seen, found int64

	queue     []queuedKey
	queueKeys keyArena
	// queueBytes is the queue's size, and allowedBytes what it may grow to.
	queueBytes, allowedBytes int64
}

type queuedKey struct {
	lookup
	key []byte
}

func (r *reader) newScanner(ctx context.Context, revision, wanted int64, visit keyVisitor) *scanner {
	return &scanner{
		reader: r, past: history{src: r.src}, revision: revision, allowance: allowanceOf(ctx),
		visit: visit, wanted: wanted, allowedBytes: queueStepBytes,
	}
}

// scan passes span's keys to add. Some may be left in the queue.
func (s *scanner) scan(ctx context.Context, span Span) (err error) {
	if span.Empty() {
		return nil
	}
	lower, upper := span.indexBounds()
	c := s.src.Cursor(tables.Keys, lower, upper)
	defer closeCursor(c, &err)
	var h head
	deleted := 0 // in a row
	for ok := c.Next(); ok && err == nil && !s.stopped; {
		key := c.Key()
		if isLong(key) {
			ok, err = s.scanStem(ctx, c, span)
			continue
		}
		if !h.parseFor(s.revision, c.Value()) {
			return malformedHead(key)
		}
		if len(key) < stemSize || span.Contains(key) {
			err = s.add(ctx, key, &h)
		}
		if deleted++; h.live() || h.at.revision > s.revision {
			deleted = 0
		}
		// A batch's Counts may lag behind its Keys.
		if deleted < minBucketRows || err != nil || len(s.changed) > 0 || s.forgot {
			ok = c.Next()
			continue
		}
		deleted = 0
		ok, err = s.skipEmptyBuckets(c, span)
	}
	return err
}

// skipEmptyBuckets moves c to its next row that is not in a bucket of nothing
// but deleted keys.
func (s *scanner) skipEmptyBuckets(c backend.Cursor, span Span) (ok bool, err error) {
	buckets := s.src.Cursor(tables.Counts, bucketSeekKey(c.Key()), nil)
	defer closeCursor(buckets, &err)
	for buckets.Next() {
		b, err := parseBucket(buckets.Key(), buckets.Value())
		switch {
		case err != nil:
			return false, err
		case b.live == 0 && b.changed <= s.revision && span.EndsAfter(b.span.End):
		case bytes.Compare(b.span.Start, c.Key()) > 0:
			return c.Seek(b.span.Start), nil
		default:
			return c.Next(), nil
		}
	}
	return false, nil
}

// unfinished reports whether the scan needs more of l than is known.
func (s *scanner) unfinished(l *lookup) bool { return l.pending() && (s.visit != nil || !l.existed) }

// add takes the next key, with its head.
func (s *scanner) add(ctx context.Context, key []byte, h *head) error {
	if s.seen++; s.seen%cancelCheckRows == 0 && ctx.Err() != nil {
		return ctx.Err()
	}
	if s.visit == nil && h.live() && h.created <= s.revision {
		s.found++
		return nil
	}
	if h.live() && h.at.revision <= s.revision && len(s.queue) == 0 {
		return s.emit(key, &h.meta) // as for every key of the present
	}
	l := h.lookupAt(s.revision)
	if !l.pending() && !l.existed {
		return nil
	}
	if !s.unfinished(&l) && (s.visit == nil || len(s.queue) == 0) {
		return s.emit(key, &l.meta)
	}
	if s.visit == nil {
		key = nil
	}
	s.queue = append(roomForOne(s.queue), queuedKey{l, s.queueKeys.copy(key)})
	s.queueBytes += int64(len(key) + queuedKeyOverhead)
	if s.queueIsFull() {
		return s.flush(ctx)
	}
	return nil
}

// queueIsFull stops the queue at the keys that the visitor still wants. If many
// of those turn out not to have existed, it lets the queue grow with the scan.
func (s *scanner) queueIsFull() bool {
	if int64(len(s.queue)) >= max(s.wanted-s.found, s.seen/4, minQueuedKeys) {
		return true
	}
	if s.queueBytes >= s.allowedBytes && s.allowedBytes < maxQueuedBytes && s.allowance.Take(queueStepBytes) {
		s.allowedBytes += queueStepBytes
	}
	return s.queueBytes >= s.allowedBytes
}

// flush finishes the queued lookups, and emits their keys.
func (s *scanner) flush(ctx context.Context) error {
	lookups := make([]pendingLookup, 0, len(s.queue))
	for i := range s.queue {
		if l := &s.queue[i].lookup; s.unfinished(l) {
			lookups = append(lookups, pendingLookup{l, l.next})
		}
	}
	err := s.past.stepAll(ctx, lookups, s.revision, s.unfinished)
	for i := 0; i < len(s.queue) && err == nil && !s.stopped; i++ {
		if queued := &s.queue[i]; queued.existed {
			err = s.emit(queued.key, &queued.meta)
		}
	}
	s.queue, s.queueBytes = s.queue[:0], 0
	return err
}

// emit passes on a key that existed.
func (s *scanner) emit(key []byte, m *meta) error {
	if s.found++; s.visit == nil {
		return nil
	}
	more, err := s.visit(key, *m)
	s.stopped = !more
	return err
}
