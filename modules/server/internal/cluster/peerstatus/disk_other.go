//go:build !linux && !darwin

package peerstatus

// diskFree returns -1: the free space is unknown on this system.
func diskFree(string) int64 { return -1 }
