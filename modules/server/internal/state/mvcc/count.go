package mvcc

import (
	"bytes"
	"context"
	"slices"
	"sync"

	"github.com/rungkv/rung/modules/server/internal/layout"
)

// count returns how many keys in span existed at revision.
func (r *reader) count(ctx context.Context, span Span, revision int64) (int64, error) {
	if span.Empty() {
		return 0, nil
	}
	if r.counts == nil || isLong(span.Start) || isLong(span.End) {
		return r.countBuckets(ctx, span, revision)
	}
	known, found := r.counts.take(span, revision)
	uncounted := span
	if found {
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
	past := history{src: r.src}
	defer past.close(&err)
	countKey := func(_ []byte, newest meta) (bool, error) {
		existed, err := past.existedAt(newest, revision)
		if existed {
			total++
		}
		return true, err
	}

	c := r.src.Cursor(layout.Counts, nil, nil)
	defer closeCursor(c, &err)
	for ok := c.Seek(bucketSeekKey(span.Start)); ok; ok = c.Next() {
		b, err := parseBucket(c.Key(), c.Value())
		if err != nil {
			return 0, err
		}
		if b.changed <= revision && (b.live == 0 || span.covers(b.span)) {
			total += b.live
		} else if err := r.scanHeads(ctx, span.intersect(b.span), &past, countKey); err != nil {
			return 0, err
		}
		if !span.EndsAfter(b.span.End) {
			break
		}
		if err := ctx.Err(); err != nil {
			return 0, err
		}
	}
	return total, nil
}

// countMemo remembers the latest counts. Each page of a list asks for the same
// end and revision as the page before, so only the keys between the two starts
// need counting, however many buckets have changed meanwhile.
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
