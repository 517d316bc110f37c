// Package watch is etcd's Watch service.
//
// A watcher has one position in history, and is in one of two states.
//
//   - Synced: it is in the dispatcher's index. Each new event is matched against
//     the index once, and appended to the queues of the streams that want it.
//   - Unsynced: it needs older revisions. The scanner reads history a page at a
//     time for all such watchers together, and makes each synced once it has
//     passed the dispatcher's revision.
//
// A watcher becomes unsynced when its stream leaves events queued for too long,
// when the dispatcher cannot keep up with the store, and when the store is
// reloaded from a snapshot. It resumes at the first revision that was not handed
// to its stream, so no event is lost or repeated. If that revision is compacted,
// the watcher is cancelled. The store's writer never waits for any of this.
//
// # Memory
//
// A new event and its encoding exist once, however many watchers get them, and
// the encoding refers to large values instead of copying them. Of history only
// encodings are held, once for all the watchers that get the same part of a page.
//
// Events are bounded in two stages. Queued events can be dropped and read again, so
// the dispatcher keeps only the newest. Events that a stream has taken, as a batch,
// count against the budget until gRPC has written their last byte. A stream that
// has used up its share is given nothing more, and no history is read for it.
// A revision with very many events is encoded while it is read.
//
// # Order
//
// One goroutine makes all of a stream's responses. A progress response follows
// the batches that were collected with its revision, and speaks only for
// watchers that were synced then. It thus never overtakes an event, nor names a
// revision below one already sent.
//
// Responses are sent as a mem.BufferSlice, which the server's codec must pass on.
package watch
