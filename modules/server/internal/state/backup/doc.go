// Package backup writes and reads etcd's snapshot file, which is Rung's backup
// whatever the backend: a bbolt database in etcd's layout, followed by its
// SHA-256.
//
// A backup holds keys with their history, leases, users and roles. It holds no
// members, no cluster version and nothing in the form of any one release, so
// every release restores it.
//
// Writing uses the bbolt library. Reading does not: a file from outside is
// checked page by page, in memory that does not grow with its rows, and damage
// is an error that wraps [ErrDamaged].
package backup
