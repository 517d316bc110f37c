package cluster

import (
	"errors"
	"net"
	"os"
	"strconv"
)

// HoldClientSocket does what a systemd socket unit does: it listens on the
// member's client port until the cluster is closed, and passes that socket to
// each process of the member. The member must not be running.
func (m *Member) HoldClientSocket() error {
	listener, err := net.Listen("tcp4", m.clientPort.address)
	if err != nil {
		return err
	}
	socket, err := listener.(*net.TCPListener).File()
	if err == nil {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.sockets = append(m.sockets, socket)
	}
	return errors.Join(err, listener.Close())
}

// withSockets makes the command receive sockets by the protocol of
// sd_listen_fds(3). That needs the program's process ID in its environment, so a
// shell sets its own and then becomes the program.
func (c Command) withSockets(sockets []*os.File) Command {
	if len(sockets) == 0 {
		return c
	}
	c.Path, c.Args = "sh", append([]string{"-c", `LISTEN_PID=$$ exec "$0" "$@"`, c.Path}, c.Args...)
	c.Env, c.extraFiles = append(c.Env, "LISTEN_FDS="+strconv.Itoa(len(sockets))), sockets
	return c
}
