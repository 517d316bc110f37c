// Package state is the replicated state machine: package machine applies each
// committed entry, and hands its commands to the package that owns their rows.
//
// Every member must reach the same state from the same entries, so nothing here
// reads a clock, a random number, a flag or the network. It may import disk,
// format, base and release.
package state
