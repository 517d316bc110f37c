// Package undo lets a batch of any size take a fixed amount of memory.
//
// An engine holds a batch in memory until its commit. So a batch that grows too
// large goes to the engine in parts, and each part also saves the rows that it
// replaces. The last part deletes what was saved. The batch stays atomic:
//
//   - Until the last part, every view is that from before the first.
//   - After a crash, [RollBack] puts the saved rows back. [Before] gives the same
//     rows to a reader that must not write.
//   - Until the last part, or the last step of a rollback, the state has no
//     progress row. A binary without this package therefore refuses it.
//
// Nothing is left once a batch has ended, so neither snapshots nor the storage
// version know of parts.
//
// # Rows
//
// The saved rows are in the table Progress, under "undo" and a number of eight
// bytes, as lists of package row. All come from the state before the batch, so
// they can be put back in any order and any number of times. The progress row
// has the list with the highest number to itself, and so comes back last.
package undo
