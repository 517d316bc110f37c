//go:build !failpoints

package failpoint

// Reach marks a step. It does nothing in this build.
func Reach(Name) {}
