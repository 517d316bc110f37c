// Package raftlog is the durable [consensus.Log] that every consensus module
// uses.
//
// Writes change memory only. Sync gathers all that has changed into one group
// and makes it durable with one write and one fdatasync. The file is filled
// with zeros ahead of the groups, so that most syncs change no file metadata
// and need no journal commit. Memory holds the unsynced records, a bounded
// tail of recent ones, and one index entry for about every 64 KiB on disk.
//
// The caller keeps other processes out of the directory.
//
// # Format
//
// A log is a directory of segments, named by a rising sequence number as in
// 0000000000000001.seg. A segment appears by rename, with its header synced.
// Fixed-size integers are little-endian, and checksums are CRC-32C.
//
//	segment = header group* seal? zero*
//	header  = "RUNGLOG1" sequence:8 previous:8 salt:4 checksum:4
//	group   = length:8 payloadChecksum:4 headChecksum:4 payload padding
//	payload = term vote voteTerm commit base baseTerm from record*
//	record  = term kind:1 length data
//	seal    = "RUNGSEAL" zero:4 headChecksum:4
//
// The unsized fields are uvarints. Previous is where the groups of the segment
// before end. The head checksum also covers the salt and the group's offset, so
// stored data cannot pass for a group. Padding is 2 to 17 bytes of 0xA5 that
// end on a multiple of 16, so a head never straddles two sectors.
//
// There is one kind of group. It sets the hard state and the base, and replaces
// every record from the index "from" on with its own. So appending, truncating,
// compacting and resetting are all atomic. A segment is deleted only after a
// synced group has made it, and all before it, unnecessary.
//
// A seal says that the next segment exists. It is written once that segment is
// durable, and is itself durable before that segment gets a group.
//
// # Recovery
//
// Open checks every group. A group is written only once the one before it is
// durable, so a crash can tear only the last, and it does so by leaving sectors
// unwritten, which read as zeros. A bad group is therefore dropped as torn only
// if no group or seal follows it and a part of it is blank or missing. Anything
// else is [ErrCorrupt].
//
// So is a log whose last segment is sealed: it has lost the newest. A seal may
// be absent or torn only while the next segment has no group, and Open then
// writes it.
//
// Close adds an empty group to vouch for the last real one.
//
// Blanked groups look like a tear, or like space that was never written. So the
// file synced.seg records ends that are already durable, and a log that ends before
// one is [ErrCorrupt] too:
//
//	synced = lagging exact
//	each   = sequence:8 end:8 salt:4 checksum:4
//
// Exact is written after each sync, before that returns. A copy of a running member
// may have read it after the segment, so its checksum covers the inode numbers of the
// file and its directory, and fails in a copy. Lagging counts everywhere. It is written
// 250 to 500 ms after a sync, and at Close.
//
// That file may be absent, torn or out of date, and then refuses less.
package raftlog
