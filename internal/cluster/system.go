package cluster

import (
	"io"
	"syscall"
	"time"

	"github.com/rungkv/rung/modules/core/host"
)

// System runs a cluster's programs in place of the operating system, as a simulator
// does. A [Binary] is then the name of a release.
type System interface {
	// Network is that of the harness and its clients, which no fault touches.
	host.Network
	// Reserve returns an address that nothing else is given.
	Reserve() string
	// Start runs a command, and sends both its output streams to output.
	Start(command Command, output io.Writer) (Program, error)
	// SetLink decides what becomes of the bytes that one machine sends to another.
	SetLink(from, to Machine, link Link)
	// Disconnect breaks the connections between two machines.
	Disconnect(a, b Machine)
}

// Machine names where a program runs. A member keeps its machine for life.
type Machine string

// Link is the state of the way from one member to another. The zero Link is healthy.
type Link struct {
	// Blocked holds every byte back.
	Blocked bool
	// Delay is added to the time that each takes.
	Delay time.Duration
}

// Program is a command that has been started.
type Program interface {
	// PID is not zero.
	PID() int
	// Signal does nothing once the program has ended.
	Signal(syscall.Signal)
	// KillSoon kills the program at its points-th lock or call to the disk from now, or as near
	// to that as the system can. It need not wait.
	KillSoon(points int)
	// Wait returns the exit status, or -1 and the signal that ended the program.
	Wait() (status int, signal syscall.Signal)
}

// Network returns the network on which the members' client ports are reached.
func (c *Cluster) Network() host.Network { return c.network.host }
