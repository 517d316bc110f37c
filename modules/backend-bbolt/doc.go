// Package bbolt stores Rung's tables in bbolt, a copy-on-write B+tree in one
// memory-mapped file. Each table is a bucket, named by its number as one byte.
//
// bbolt has no commit that is both cheap and safe, so a batch commits to an
// overlay in memory, and the overlay is written to the file in the background,
// as one synced transaction. A reader sees three layers, the first that has a
// key deciding:
//
//	active  the batches committed since the last write-out began
//	frozen  the batches being written out
//	base    a read transaction on the file
//
// The overlays are copy-on-write trees, so a view is three pointers. An overlay
// is frozen whole, so the file always holds a prefix of the batches. Commit waits
// while the active overlay is full.
//
// A bbolt writer that must enlarge the memory map waits for every reader. The map
// is therefore made far larger than the file from the start, which costs address
// space only, and outgrowing it is an error that a restart mends. A view that is
// held for long keeps the file's freed pages from being used again.
//
// The list of free pages is stored with each transaction, so opening a file does
// not read the tree.
package bbolt
