// Package timeline writes and reads the continuous backup.
//
// A timeline is one unbroken history of one cluster: numbered segments, each of which names the
// digest of the one before, and snapshots of the state at the ends of some of them. No file is ever
// replaced. Each is created with a conditional put, so of two writers only one gets a number.
//
//	TIMELINE/origin                       who began it, and why
//	TIMELINE/segments/THOUSANDS/SEQUENCE  what followed the segment before
//	TIMELINE/parts/SEQUENCE/PART          the state at the end of that segment
//	TIMELINE/snapshots/SEQUENCE           written once those parts are all there
//
// # A file
//
//	rung-backup 1
//	a [Header] in JSON, on one line
//	the SHA-256 of those two lines, a space, and its HMAC-SHA-256, in hexadecimal
//	the body: records, compressed with zstd and then encrypted with age
//
// The header names the file and has its body's SHA-256. So damage shows without a key, and with
// one so does a forgery, which age alone would not notice. A backup without a key has no layer of
// age, and an empty key for the HMAC.
//
// # Records
//
// A record is a kind and its fields. Numbers are protobuf's varints, and bytes have their length
// before them. Records are in the order in which the cluster applied them.
//
//	1 put        revision sub key create-revision version lease value
//	2 deletion   revision sub key
//	3 time       revision microseconds late: all before this record was applied by then. With late
//	             as 1, what follows the time before it may have been applied long before
//	4 grant      lease TTL
//	5 revocation lease
//	6 no leases  the whole set follows
//	7 auth       enabled revision, and four counted lists: changed authpb.User and authpb.Role, and
//	             the names of deleted users and of deleted roles
//	8 no auth    the whole state follows
//
// A snapshot has the history that compaction has left, and then the leases and the auth state.
package timeline
