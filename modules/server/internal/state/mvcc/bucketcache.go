package mvcc

import (
	"bytes"

	"github.com/tidwall/btree"
)

const (
	bucketCacheBytes    = 2 << 20
	bucketCacheOverhead = 128
)

// bucketCache holds the buckets that writers have recently stored, which spares
// each creation and deletion a seek. When it is full it starts again.
type bucketCache struct {
	byStart *btree.BTreeG[bucket]
	bytes   int
}

func newBucketCache() *bucketCache {
	before := func(a, b bucket) bool { return bytes.Compare(a.span.Start, b.span.Start) < 0 }
	return &bucketCache{byStart: btree.NewBTreeGOptions(before, btree.Options{NoLocks: true})}
}

func (b *bucket) cacheCost() int { return len(b.span.Start) + len(b.span.End) + bucketCacheOverhead }

func (c *bucketCache) find(key []byte) (b bucket, found bool) {
	c.byStart.Descend(bucket{span: Span{Start: key}}, func(nearest bucket) bool {
		b, found = nearest, nearest.span.EndsAfter(key)
		return false
	})
	return b, found
}

func (c *bucketCache) put(b bucket) {
	if c.bytes > bucketCacheBytes {
		c.byStart.Clear()
		c.bytes = 0
	}
	if replaced, found := c.byStart.Set(b); found {
		c.bytes -= replaced.cacheCost()
	}
	c.bytes += b.cacheCost()
}

func (c *bucketCache) remove(b bucket) {
	if removed, found := c.byStart.Delete(b); found {
		c.bytes -= removed.cacheCost()
	}
}
