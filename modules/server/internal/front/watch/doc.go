// Package watch is etcd's Watch service.
//
// A watcher is one cursor, which only moves forward, and is in one of two states.
//
//   - Live: it is in the hub's index. The hub's goroutine matches each new event
//     against the index and appends it to the watcher's queue.
//   - Behind: its stream reads the store's history for it, a page at a time,
//     and makes it live once the cursor has passed the hub's revision.
//
// A live watcher falls behind when its stream's queues are full, when the hub's
// inbox overflows, and when the store is reloaded from a snapshot. It does so
// between two revisions and keeps its queue, which is sent before any history.
// So no event is lost or repeated, a slow client costs bounded memory, and the
// writer only ever appends to the inbox. A watcher whose cursor is below the
// compaction revision is cancelled.
//
// One goroutine makes all of a stream's responses, so they are ordered. A
// progress response is made together with emptying the queues, and only when
// the watchers that it speaks for are live. It thus never overtakes an event,
// nor names a revision below one already sent.
//
// An event is encoded once for all live watchers. Responses carry those bytes
// as unknown fields, so they must cross a real gRPC connection to be read.
package watch
