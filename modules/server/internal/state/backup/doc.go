// Package backup writes and reads etcd's snapshot file, which is Rung's backup
// whatever the backend: a bbolt database in etcd's layout, followed by its
// SHA-256.
//
// A backup holds keys with their history, leases, users and roles. It holds no
// members, no cluster version and nothing in the form of any one release, so
// every release restores it. Gaps in its revisions are listed under a key that etcd
// ignores; a reader that does so finds a compaction at the end of the last gap.
//
// Neither writing nor reading uses the bbolt library, and neither takes memory that
// grows with the rows. Writing is a stream, with no scratch file. A file from outside
// is checked page by page, and damage is an error that wraps [ErrDamaged].
package backup
