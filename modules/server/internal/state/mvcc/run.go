package mvcc

import (
	"context"
	"fmt"
)

// Run stands for many deletions in a revision of the source: those of the store's keys,
// in order, from one through Last. It spans no key that the revision puts.
type Run struct {
	Last  []byte
	Count int64
	// Lease, unless it is zero, leaves out the keys that are not attached to it.
	Lease int64
}

// LeaseOf returns the lease of a key, or zero.
func (s *Store) LeaseOf(key []byte) (int64, error) {
	v, err := s.acquire()
	if err != nil {
		return 0, err
	}
	defer v.release()
	it, err := v.get(key, v.Revision, false)
	return it.lease, err
}

// RunKeys visits the keys that a [Run] over span would delete, until visit returns
// false. A key is valid only during its visit.
func (s *Store) RunKeys(ctx context.Context, span Span, lease int64, visit func(key []byte) bool) error {
	v, err := s.acquire()
	if err != nil {
		return err
	}
	defer v.release()
	return v.scanKeys(ctx, span, lease, visit)
}

// scanKeys visits the keys in span, or only those of a lease that is not zero.
func (r *reader) scanKeys(ctx context.Context, span Span, lease int64, visit func(key []byte) bool) error {
	if lease != 0 {
		return scanLeaseKeys(r.src, lease, span.Start, func(key []byte) bool { return span.EndsAfter(key) && visit(key) })
	}
	return r.scan(ctx, span, r.Revision, func(key []byte, _ meta) (bool, error) { return visit(key), nil })
}

func (c Mirrored) span() Span { return Span{c.KV.Key, KeyAfter(c.Run.Last)} }

// checkRun checks that a run spans no key in put, and deletes as many keys as it says. It
// compares no keys, because the proposer has done so in the same state.
func (w *Writer) checkRun(c Mirrored, put map[string]bool) (err error) {
	span := c.span()
	for key := range put {
		if span.Contains([]byte(key)) {
			return Mismatch(fmt.Sprintf("revision %d of the source puts a key among those that it deletes from %.100q through %.100q", c.Revision, c.KV.Key, c.Run.Last))
		}
	}
	var count int64
	if c.Run.Lease != 0 {
		err = w.scanKeys(context.Background(), span, c.Run.Lease, func([]byte) bool { count++; return true })
	} else if err = w.settleCounts(); err == nil {
		count, err = w.count(context.Background(), span, w.Revision())
	}
	if err == nil && count != c.Run.Count {
		return Mismatch(fmt.Sprintf("revision %d of the source deletes %d keys from %.100q through %.100q, where the copy has %d",
			c.Revision, c.Run.Count, c.KV.Key, c.Run.Last, count))
	}
	return err
}

func (w *Writer) deleteRun(c Mirrored) error {
	at := link{c.Revision, uint32(c.Sub)}
	return w.visitHeads(c.span(), c.Run.Lease, func(key []byte, old *head) error {
		it := item{meta: meta{at: at}, key: key}
		at.sub++
		return w.change(old, it, false)
	})
}
