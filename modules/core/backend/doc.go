// Package backend is the interface between Rung and a storage engine.
//
// A backend is a set of ordered tables of short keys. It knows nothing of
// revisions, leases or versions, so every engine holds the same rows and a
// cluster may mix engines.
//
// # What an engine guarantees
//
//   - Order. A [Cursor] yields a table's keys in bytewise order.
//   - Atomicity. A [Batch] becomes visible whole or not at all.
//   - Isolation. A [View] never changes, however long it is held, and holding
//     one never blocks a writer.
//   - Prefix durability. Visible is not durable. After a crash the backend
//     opens with some prefix of the committed batches, which includes every
//     batch committed before the last [Backend.Sync] began.
//   - Bounded memory. Commit may block to let the disk catch up.
//   - A pinned format. Upgrading the engine's library never rewrites files
//     into a form that an earlier release cannot open.
//
// # What the caller guarantees
//
//   - At most one Batch is open at a time.
//   - A Batch is not written to while one of its cursors is open.
//   - Cursors are closed before their View or Batch, and those before the
//     Backend.
//   - Returned bytes are never modified.
//
// Any error other than [ErrKeySize] means that the storage has failed; the
// caller stops using the backend.
//
// # Compatibility
//
// No interface here gains a method. A later ability is a further interface,
// such as [Loader], which the caller looks for and can do without. Structs
// may gain fields, so write their literals with field names. An engine may
// ignore a field of [Options] that is newer than it.
//
// The module conformance/example is a whole engine, with an example of its use.
package backend
