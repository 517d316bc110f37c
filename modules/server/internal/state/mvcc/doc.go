// Package mvcc is the multi-version key-value store, with etcd's semantics.
//
// The index is on disk, behind a cache of fixed size. Loading reads one row, so
// neither start-up time nor memory grows with the data.
//
// Commands go through a [Writer], many to one batch. Reads use the view that
// the last Writer published, and never wait for a write. Checks that need no
// state (duplicate keys, sizes, permissions) are the caller's.
//
// # Rows
//
// Numbers are unsigned varints, except in row keys, where they are big-endian.
// A link is the (revision, sub) of a History row, or (0, 0) for none.
//
//	Table      Key                      Value
//	History    revision(8) sub(4)       flags meta prev skip len(key) key payload
//	Keys       index key                link meta depth trail... recent
//	Counts     0x00 end, or 0x01        live rows changed start
//	LeaseKeys  lease(8) index key       empty
//	Store      "state"                  revision compacted+1 keys bytes swept+1 resume (after end)...
//	Hashes     revision(8)              CRC-32C(4)
//
//	meta = version create-revision lease len(value), or 0 for a deletion
//	recent = (2*distance sub len(value), or 2*distance+1 sub meta)...
//
// History has one row for each change, and is the only table that holds values.
// Flag 1 says that the payload is an S2 block, and flag 2 that the key existed
// before. No other row depends on flag 1, so [Decompress] may rewrite rows
// beneath a running store.
//
// A copy of the values in the index would speed up a cold list of keys that
// were written in random order, but would nearly double the disk use and slow
// every load.
//
// Keys has each key's newest change, be it a deletion. A key of up to 2,048
// bytes is its own index key. A longer one is cut there and followed by its
// SHA-256; the first scan of such keys that share the cut reads them all from
// History, and a cache then keeps them in order.
//
// A read of the past looks first in recent, which describes the changes before
// the newest, so that a list reads History only for values. Each entry has its
// distance in revisions from the next newer change. The short form stands for the
// version before that one, with the same create revision and lease. A write
// prepends one entry and cuts the result at 31 bytes, even within an entry.
//
// Recent only repeats History, and any row may lack it. A write without
// [Writer.RecentChanges] drops all of it, so it never skips a change, and
// [DropRecent] may rewrite rows beneath a running store. Members may differ in
// it; no response, hash or export does.
//
// Beyond recent, a read follows links back. Besides prev, a key's n-th
// change has skip, a link to change n&(n-1) as in a Fenwick tree, so any of its
// revisions is O(log² n) rows away. The trail in Keys holds the links that
// future changes will need, so a put reads no History. A scan follows the links
// of many keys together, in History's order.
//
// Counts divides Keys into buckets of some hundred rows. A count adds up whole
// buckets and scans only the two at its edges, and those that have gained or
// lost a key since the revision asked for. The next page of a list starts from
// the previous page's count, which makes paging linear.
//
// # Gaps
//
// A store that replaces a longer history jumps over the revisions that clients may
// have seen there: see [Gap]. A read or a watch that names one is refused as
// compacted, while the history before the gap stays readable.
//
// # Compaction
//
// A compaction takes effect when it is applied. Its rows go later, at each
// member's own pace, in time proportional to the changes since the previous
// compaction. Members' rows and [Summary.LogicalBytes] therefore differ, but no
// response, hash or export does. All changes of the compaction revision itself
// are kept for watchers. The continuous backup has the rows kept until it has read
// them: see [Store.DelayRemoval].
package mvcc
