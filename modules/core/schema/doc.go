// Package schema declares what a program stores, release by release, and
// derives from that declaration the migration between any two versions.
//
// A [Schema] lists tables and their fields, each with the release that
// introduced it. [Schema.Guard] keeps a program from writing anything else.
// [Schema.Plan] gives the steps between two versions, which [Plan.Estimate]
// measures and a [Run] carries out in bounded batches. [Schema.Lower] encodes
// single rows for an older reader without touching the disk.
//
// # What the caller guarantees
//
//   - Readers accept a row in the form of every release that the binary
//     serves, since a migration passes through the table beside them.
//   - While a run is unfinished, writers produce rows in the form of its
//     target. If that ever stops being true, the next run has another attempt
//     number, and so starts from the beginning.
//   - The storage version is never below the form of any stored row: it rises
//     before a run goes up, and falls after a run down is durable. [Migrate]
//     keeps this order.
//
// # What a run guarantees
//
//   - Its cursor is written in the same batch as the rows that it passed, so
//     it resumes correctly from any prefix of its batches.
//   - It never changes a key, and deletes rows only from a table that the
//     target does not have.
package schema
