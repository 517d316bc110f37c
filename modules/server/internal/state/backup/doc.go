// Package backup writes and reads etcd's snapshot file, which is Rung's backup whatever
// the backend: a bbolt database in etcd's layout, followed by its SHA-256.
//
// A backup holds keys with their history, leases, users and roles. It holds no members and
// no cluster version. Gaps in its revisions are listed under a key that etcd ignores. The
// file also names a compaction at the end of the last gap, so a release that knows no gaps
// restores it without the history before that.
//
// The package writes bbolt's pages itself, and reads them through package boltfile.
// Writing is a stream, with no scratch
// file. A file from outside is checked page by page, and damage is an error that wraps
// [ErrDamaged].
//
// Keys and leases pass through a few at a time. What is held in memory is the users and
// roles, one bit for each page that is read, and in [Reader.Status] a hash of each key.
package backup
