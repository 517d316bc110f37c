// Package disk is the layer that knows a member's files: the data directory, the
// Raft log, the snapshot stream and the use of a backend.
//
// It stores rows and entries without knowing what they mean. It may import
// format, base and release.
package disk
