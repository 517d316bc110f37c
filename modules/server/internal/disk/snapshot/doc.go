// Package snapshot is the stream in which one member sends its state to
// another. It holds rows and nothing of any engine, in the form of the version
// that it is stamped with, whatever the sender's disk holds.
//
//	stream  = "RUNGSNAP" chunk... end
//	chunk   = length:u32 checksum:u32 bytes    at most 256 KiB
//	end     = a chunk of length 0
//
// Numbers are big-endian. The checksum is the CRC-32C of every chunk's length
// and bytes so far, so a lost, repeated or reordered chunk fails like a
// flipped bit. The first chunk is the storage version as text; no release
// changes that, so any release can refuse a later one's stream. The bytes of
// the others, joined, are rows in order of table and key:
//
//	row     = table:u8 keyLength:uvarint valueLength:uvarint key value
//
// Each side holds one chunk and one row in memory, and the receiver one batch.
// The receiver reads nothing past the end, and does not wait for EOF.
package snapshot
