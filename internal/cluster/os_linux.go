package cluster

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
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

// childOf returns a running process that has the given parent, or 0.
func childOf(parent int) int {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil && parentOf(pid) == parent {
			return pid
		}
	}
	return 0
}

// Exists reports whether a process is running. It finds one only on Linux.
func Exists(pid int) bool { return parentOf(pid) >= 0 }

// parentOf returns -1 for a process that has ended, even if nothing has waited for it yet.
func parentOf(pid int) int {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	// The state and the parent follow the name, which is in parentheses and may hold any byte.
	var state string
	var parent int
	if _, err := fmt.Sscan(string(stat[bytes.LastIndexByte(stat, ')')+1:]), &state, &parent); err != nil || state == "Z" {
		return -1
	}
	return parent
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
