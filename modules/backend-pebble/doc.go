// Package pebble stores Rung's tables in Pebble, a log-structured merge tree.
//
// All tables share one key space; a row's key is its table's number followed by
// the caller's key.
//
// Package writeback holds the batches in memory, and each load of them is in
// files before it returns. So Pebble's write-ahead log is off, a crash leaves a prefix of
// the batches, and opening replays nothing.
//
// After a failure of the disk nothing more is written, and every write and sync returns
// that failure. The directory can be opened again once the backend is closed.
//
// A range in which cursors keep stepping over deleted rows is compacted in the
// background.
//
// Memory does not grow with the data. A view that is held for long keeps alive the files
// that it was taken from.
package pebble
