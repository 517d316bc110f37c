package mvcc

import (
	"bytes"
	"slices"

	"github.com/rungkv/rung/modules/server/internal/format/tables"
)

const (
	// A bucket that reaches twice bucketRows is split into buckets of bucketRows.
	bucketRows = 256
	// minBucketRows is the size below which a bucket joins the next.
	minBucketRows = bucketRows / 4
)

// bucket is a Counts row. The buckets' spans tile the key space, and their
// bounds are stems, so long keys with one stem share a bucket.
type bucket struct {
	span Span
	tally
}

// tally counts rows of Keys, or a change in them.
type tally struct {
	// live counts existing keys; rows includes deleted ones not yet compacted.
	live, rows int64
	// changed is not below the last revision that created or deleted a key.
	changed int64
}

func (t *tally) add(o tally) {
	t.live, t.rows, t.changed = t.live+o.live, t.rows+o.rows, max(t.changed, o.changed)
}

// A bucket is named by its end, so that a forward seek finds it.
const (
	boundedBucket = 0
	lastBucket    = 1
)

// bucketSeekKey returns the key from which the first row is key's bucket.
func bucketSeekKey(key []byte) []byte {
	return slices.Concat([]byte{boundedBucket}, stem(key), []byte{0})
}

func (b *bucket) key() []byte {
	if b.span.End == nil {
		return []byte{lastBucket}
	}
	return slices.Concat([]byte{boundedBucket}, b.span.End)
}

func (b *bucket) append(buf []byte) []byte {
	return append(appendInt(appendInt(appendInt(buf, b.live), b.rows), b.changed), b.span.Start...)
}

// parseBucket returns a bucket whose span aliases key and value.
func parseBucket(key, value []byte) (bucket, error) {
	f := fields{rest: value}
	b := bucket{tally: tally{live: f.int(), rows: f.int(), changed: f.int()}}
	if f.bad || len(key) == 0 {
		return bucket{}, corruptf("count row %.100q is malformed", key)
	}
	b.span.Start = f.rest
	if key[0] == boundedBucket {
		b.span.End = key[1:]
	}
	return b, nil
}

// findBucket returns a copy of the bucket that holds key.
func (w *Writer) findBucket(key []byte) (b bucket, err error) {
	if b, found := w.buckets.find(key); found {
		return b, nil
	}
	c := w.batch.Cursor(tables.Counts, bucketSeekKey(key), nil)
	defer closeCursor(c, &err)
	if !c.Next() {
		return bucket{}, nil // the store is empty, so one bucket spans it
	}
	return parseBucket(bytes.Clone(c.Key()), bytes.Clone(c.Value()))
}

// keyTally is a change to one key that its bucket does not yet reflect.
type keyTally struct {
	key []byte
	tally
}

// bucketChange is a bucket's new content and its former number of rows.
type bucketChange struct {
	bucket
	formerRows int64
}

// settleCounts brings Counts up to date, with one write for each bucket.
func (w *Writer) settleCounts() error {
	if len(w.uncounted) == 0 {
		return nil
	}
	changes, err := w.bucketChanges()
	if err != nil {
		return err
	}
	clear(w.uncounted) // a key would keep its value alive
	w.uncounted = w.uncounted[:0]
	// Backwards, so that a small bucket joins one that is already written.
	for _, c := range slices.Backward(changes) {
		switch {
		// Waiting for the next multiple spares a bucket that cannot be split
		// from being scanned at every write.
		case c.rows/(2*bucketRows) > c.formerRows/(2*bucketRows):
			err = w.splitBucket(c.bucket)
		case c.rows < minBucketRows && c.rows < c.formerRows && c.span.End != nil:
			err = w.mergeBucket(c.bucket)
		default:
			err = w.putBucket(c.bucket)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (w *Writer) bucketChanges() (changes []bucketChange, err error) {
	slices.SortFunc(w.uncounted, func(a, b keyTally) int { return bytes.Compare(a.key, b.key) })
	for _, t := range w.uncounted {
		if len(changes) == 0 || !changes[len(changes)-1].span.EndsAfter(t.key) {
			b, err := w.findBucket(t.key)
			if err != nil {
				return nil, err
			}
			changes = append(changes, bucketChange{b, b.rows})
		}
		changes[len(changes)-1].add(t.tally)
	}
	return changes, nil
}

func (w *Writer) putBucket(b bucket) error {
	w.buckets.put(b)
	w.buf = b.append(w.buf[:0])
	return w.batch.Put(tables.Counts, b.key(), w.buf)
}

func (w *Writer) splitBucket(b bucket) error {
	parts, err := w.divide(b)
	if err != nil {
		return err
	}
	for _, part := range parts {
		if err := w.putBucket(part); err != nil {
			return err
		}
	}
	return nil
}

// divide cuts b into parts of bucketRows. The last part takes the remainder,
// and is known by subtraction.
func (w *Writer) divide(b bucket) (parts []bucket, err error) {
	lower, upper := b.span.indexBounds()
	c := w.batch.Cursor(tables.Keys, lower, upper)
	defer closeCursor(c, &err)
	var part tally
	var previous []byte
	for b.rows >= 2*bucketRows && c.Next() {
		key := stem(c.Key())
		if part.rows >= bucketRows && !bytes.Equal(key, previous) {
			cut := bytes.Clone(key)
			part.changed = b.changed
			parts = append(parts, bucket{Span{b.span.Start, cut}, part})
			b.span.Start, b.live, b.rows = cut, b.live-part.live, b.rows-part.rows
			part = tally{}
		}
		previous = append(previous[:0], key...)
		f := fields{rest: c.Value()}
		if m := f.meta(f.link()); m.live() {
			part.live++
		}
		if f.bad {
			return nil, malformedHead(key)
		}
		part.rows++
	}
	return append(parts, b), nil
}

func (w *Writer) mergeBucket(b bucket) error {
	next, err := w.findBucket(b.span.End)
	if err != nil {
		return err
	}
	w.buckets.remove(next)
	if err := w.batch.Delete(tables.Counts, b.key()); err != nil {
		return err
	}
	next.span.Start = b.span.Start
	next.add(b.tally)
	if next.rows >= 2*bucketRows {
		return w.splitBucket(next)
	}
	return w.putBucket(next)
}
