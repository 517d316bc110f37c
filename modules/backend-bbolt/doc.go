// Package bbolt stores Rung's tables in bbolt, a copy-on-write B+tree in one
// memory-mapped file. Each table is a bucket, named by its number as one byte.
//
// bbolt has no commit that is both cheap and safe, so package writeback holds the
// batches in memory. They are written out many at a time, as one synced transaction,
// and a view of the file is a read transaction.
//
// A bbolt writer that must enlarge the memory map waits for every reader. The map
// is therefore made far larger than the file from the start, which costs address
// space only, and outgrowing it is an error that a restart clears. A view that is
// held for long keeps the file's freed pages from being used again.
//
// # Damage
//
// bbolt checks nothing but its meta pages, so each stored value is sealed with two sums:
//
//	checksum:4  CRC-32C of the table's number, the key and the value
//	link:4      a sum of this key and the one before it
//
// A bucket's sequence links its last key to its end, and the bucket "tables" has
// a checksum of the buckets' names. So a read proves both what it finds and that
// nothing is missing. Once a read has failed, so does every batch.
//
// Opening a file reads the list of free pages and the branches, and no more of
// the leaves than that needs. The other leaves are checked in the background. bbolt
// would spread the damage of a page that it rewrites, so a write-out first checks
// those that it can reach. A pointer that is damaged later may lead to an older copy
// of a page, so each read also checks that its row is not in a free page.
package bbolt
