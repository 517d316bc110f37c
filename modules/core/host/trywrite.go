package host

import (
	"net"
	"syscall"
)

// TryWriter writes to a connection without waiting. A [Network]'s connection may be one.
type TryWriter interface {
	// TryWrite returns how much of p the connection took, which after any failure is nothing.
	// It ignores the write deadline, and must not be called during another write.
	TryWrite(p []byte) int
}

// directWriter writes to a socket without waiting and without allocating.
type directWriter struct {
	socket syscall.RawConn
	// attempt is made once, and takes its argument and result through the fields
	// below, because a closure for each write would escape to the heap.
	attempt func(fd uintptr)
	data    []byte
	written int
}

// TryWriterOf returns nil unless conn is a [TryWriter] or a plain socket.
func TryWriterOf(conn net.Conn) TryWriter {
	if own, ok := conn.(TryWriter); ok {
		return own
	}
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

func (d *directWriter) TryWrite(p []byte) int {
	d.data, d.written = p, 0
	_ = d.socket.Control(d.attempt)
	d.data = nil
	return max(d.written, 0)
}
