package mvcc

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/rungkv/rung/modules/server/internal/format/tables"
)

// count returns how many keys in span existed at revision.
func (r *reader) count(ctx context.Context, span Span, revision int64) (int64, error) {
	return r.countAfter(ctx, span, revision, span.Start, 0)
}

// countAfter is count for a caller that has found some keys between from and span.
func (r *reader) countAfter(ctx context.Context, span Span, revision int64, from []byte, passed int64) (int64, error) {
	if span.Empty() {
		return 0, nil
	}
	if r.counts == nil || isLong(span.Start) || isLong(span.End) {
		return r.countBuckets(ctx, span, revision)
	}
	known, found := r.counts.take(span, revision)
	uncounted := span
	switch {
	case found && bytes.Compare(known.span.Start, from) <= 0 && !isLong(from):
		uncounted, known.keys = Span{known.span.Start, from}, known.keys-passed
	case found:
		uncounted = Span{known.span.Start, span.Start}
	}
	n, err := r.countBuckets(ctx, uncounted, revision)
	if err != nil {
		return 0, err
	}
	if found {
		n = known.keys - n
	}
	r.counts.add(knownCount{Span{bytes.Clone(span.Start), bytes.Clone(span.End)}, revision, n})
	return n, nil
}

// countBuckets adds up the buckets that lie inside span and have not gained or
// lost a key since revision, and scans the rest.
func (r *reader) countBuckets(ctx context.Context, span Span, revision int64) (total int64, err error) {
	if span.Empty() {
		return 0, nil
	}
	s := r.newScanner(ctx, revision, allKeys, nil)
	defer s.past.close(&err)
	err = r.scanBuckets(ctx, span, func(b bucket) error {
		if !b.counts(span, revision) {
			return s.scan(ctx, span.intersect(b.span))
		}
		total += b.live
		return nil
	})
	if err == nil {
		err = s.flush(ctx)
	}
	return total + s.found, err
}

// counts reports whether b.live is the number of b's keys in span at revision.
func (b *bucket) counts(span Span, revision int64) bool {
	return b.changed <= revision && (b.live == 0 || span.covers(b.span))
}

// tail returns the end of span, cut where at least the given number of keys
// existed at revision. It may be all of span.
func (r *reader) tail(ctx context.Context, span Span, revision, keys int64) (Span, error) {
	var last []bucket
	var held int64
	err := r.scanBuckets(ctx, span, func(b bucket) error {
		if b.live > 0 && b.counts(span, revision) {
			b.span = Span{Start: bytes.Clone(b.span.Start)}
			last, held = append(last, b), held+b.live
			for held-last[0].live >= keys {
				last, held = last[1:], held-last[0].live
			}
		}
		return nil
	})
	if held >= keys {
		span.Start = last[0].span.Start
	}
	return span, err
}

// scanBuckets visits the buckets that span touches. A bucket is valid only
// during its visit.
func (r *reader) scanBuckets(ctx context.Context, span Span, visit func(bucket) error) (err error) {
	c := r.src.Cursor(tables.Counts, nil, nil)
	defer closeCursor(c, &err)
	for ok := c.Seek(bucketSeekKey(span.Start)); ok; ok = c.Next() {
		b, err := parseBucket(c.Key(), c.Value())
		if err == nil {
			err = cmp.Or(visit(b), ctx.Err())
		}
		if err != nil || !span.EndsAfter(b.span.End) {
			return err
		}
	}
	return nil
}

// countMemo remembers the latest counts. Each page of a list asks for the same
// end and revision as the page before, and starts about where that one's count
// does, so hardly a key needs counting, however many buckets have changed meanwhile.
type countMemo struct {
	mu     sync.Mutex
	counts []knownCount // oldest first
}

const countMemoSize = 128

type knownCount struct {
	span     Span
	revision int64
	keys     int64
}

// take removes and returns the narrowest count that covers span and ends with it.
func (m *countMemo) take(span Span, revision int64) (known knownCount, found bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	best := -1
	for i, c := range m.counts {
		if c.revision == revision && bytes.Equal(c.span.End, span.End) && c.span.covers(span) &&
			(best < 0 || known.span.covers(c.span)) {
			best, known = i, c
		}
	}
	if best >= 0 {
		m.counts = slices.Delete(m.counts, best, best+1)
	}
	return known, best >= 0
}

func (m *countMemo) add(c knownCount) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.counts) == countMemoSize {
		m.counts = slices.Delete(m.counts, 0, 1)
	}
	m.counts = append(m.counts, c)
}
