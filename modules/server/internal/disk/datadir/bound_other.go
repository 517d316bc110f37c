//go:build !linux

package datadir

// isBound is false where a directory cannot be mounted on its own file system.
func isBound(string) bool { return false }
