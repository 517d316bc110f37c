//go:build !linux

package cluster

import (
	"net"
	"syscall"
)

// CanPartition reports whether [Config.Proxies] works on this system.
const CanPartition = false

// childAttributes leaves children in their parent's process group, so that an
// interrupt from the terminal ends them too.
func childAttributes() *syscall.SysProcAttr { return nil }

func childOf(int) int { return 0 }

// Exists reports whether a process is running. It finds one only on Linux.
func Exists(int) bool { return false }

func dialer(net.Conn, []int) int { return 0 }
