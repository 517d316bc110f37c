package peer

import (
	"net"
	"syscall"
)

// directWriter writes to a socket without waiting and without allocating. It
// bypasses the poller, so a write deadline that has passed does not affect it.
// It is not safe for concurrent use.
type directWriter struct {
	socket syscall.RawConn
	// attempt is made once, and takes its argument and result through the fields
	// below, because a closure for each write would escape to the heap.
	attempt func(fd uintptr)
	data    []byte
	written int
}

// newDirectWriter returns nil unless conn is a plain socket.
func newDirectWriter(conn net.Conn) *directWriter {
	plain, ok := conn.(syscall.Conn)
	if !ok {
		return nil
	}
	socket, err := plain.SyscallConn()
	if err != nil {
		return nil
	}
	d := &directWriter{socket: socket}
	d.attempt = func(fd uintptr) { d.written, _ = syscall.Write(int(fd), d.data) }
	return d
}

// write returns how much of p the socket took, which after any failure is nothing.
func (d *directWriter) write(p []byte) int {
	d.data, d.written = p, 0
	_ = d.socket.Control(d.attempt)
	d.data = nil
	return max(d.written, 0)
}
