// Package pebble stores Rung's tables in Pebble, a log-structured merge tree.
//
// All tables share one key space; a row's key is its table's number followed by
// the caller's key.
//
// Pebble's write-ahead log is off, because the Raft log already makes writes
// durable. A commit reaches a memtable only, and Sync flushes the memtables.
// They are flushed in order and never split a batch, so a crash leaves a prefix
// of the batches, and opening replays nothing.
//
// After a failure of the disk nothing more is written, and every write and sync returns
// that failure. The directory can be opened again once the backend is closed.
//
// A range in which cursors keep stepping over deleted rows is compacted in the
// background.
//
// Memory does not grow with the data: the memtables and the block cache share
// one budget. A view that is held for long also keeps alive the memtables and
// files that it was taken from.
package pebble
