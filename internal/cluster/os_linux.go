package cluster

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// CanPartition reports whether [Config.Proxies] works on this system.
const CanPartition = true

// childAttributes ties a child's life to its parent's, and keeps the
// terminal's signals from it so that the parent decides how it ends.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
}

// dialer returns which of the processes made an accepted loopback connection,
// or 0. Asking the kernel works for any peer protocol, encrypted or not.
func dialer(conn net.Conn, pids []int) int {
	from, fromTCP := conn.RemoteAddr().(*net.TCPAddr)
	to, toTCP := conn.LocalAddr().(*net.TCPAddr)
	if !fromTCP || !toTCP {
		return 0
	}
	socket := "socket:[" + socketInode(from.Port, to.Port) + "]"
	for _, pid := range pids {
		descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
		for _, descriptor := range descriptors {
			if target, _ := os.Readlink(descriptor); target == socket {
				return pid
			}
		}
	}
	return 0
}

func socketInode(localPort, remotePort int) string {
	const localColumn, remoteColumn, inodeColumn = 1, 2, 9
	local, remote := fmt.Sprintf(":%04X", localPort), fmt.Sprintf(":%04X", remotePort)
	table, _ := os.ReadFile("/proc/net/tcp")
	for line := range strings.Lines(string(table)) {
		row := strings.Fields(line)
		if len(row) > inodeColumn && strings.HasSuffix(row[localColumn], local) && strings.HasSuffix(row[remoteColumn], remote) {
			return row[inodeColumn]
		}
	}
	return ""
}
