//go:build !linux && !darwin

package space

// Free returns -1: the free space is unknown on this system.
func Free(string) int64 { return -1 }
