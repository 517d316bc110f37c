//go:build failpoints

package failpoint

import (
	"bytes"
	"os"
	"syscall"
)

func init() { OnReach(killIfArmed) }

// killIfArmed sends the process SIGKILL if the file that RUNG_FAILPOINT_FILE names holds
// the step's name. It removes the file first, so the next process goes on.
func killIfArmed(step Name) {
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
