// Package writeback holds a backend's newest writes in memory, and passes them to the
// engine many at a time, sorted, and each key once.
//
// A commit then costs a copy and a hash, whatever the engine. An engine needs no batches
// of its own: [New] makes a whole [backend.Backend] of a [Store]. The server puts any
// other backend beneath the same layer, with [Wrap].
//
// A reader sees three layers, and the first that has a key decides:
//
//	active  the generation that takes the batches
//	frozen  the generation that the engine is loading, if there is one
//	base    a view of the engine
//
// A generation is frozen between two batches and loaded whole, so the engine always
// holds a prefix of the batches. Commit waits while both generations are full. A view
// that is held for long keeps its two generations in memory.
//
// # A generation
//
// Rows are appended to an arena, which holds no pointers and so costs the collector
// nothing. A row's place there also tells its age, so a view of a generation is little
// more than the place where it ended, and readers take no lock.
//
// A table's keys that arrive in ascending order are only listed. The others are found
// through a hash table, which leads to a key's newest row and from there to the older
// ones. They are sorted when a cursor or a load asks for that.
package writeback
