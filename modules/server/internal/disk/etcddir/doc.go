// Package etcddir reads etcd's data directory, and keeps what a replacement in place adds to it.
//
//	member/       etcd's database and WAL, which are only read, and in the end renamed
//	etcd-child/   the data directory of the etcd that Rung runs, and Rung's record
//	proxy         the bar: etcd exits at its start when it sees this name
//	etcd-member/  "member", once it is set aside
//
// The bar does not stop the child, whose data directory holds only a link to "member".
package etcddir
