//go:build failpoints

package failpoint

import (
	"bytes"
	"os"
	"syscall"
)

// Reach kills the process if the step is armed. It reads a file, so it does
// not belong on the path of a request.
func Reach(step Name) {
	path := os.Getenv("RUNG_FAILPOINT_FILE")
	armed, err := os.ReadFile(path)
	if err != nil || Name(bytes.TrimSpace(armed)) != step {
		return
	}
	if os.Remove(path) != nil {
		return // it has just been disarmed
	}
	_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
	select {}
}
