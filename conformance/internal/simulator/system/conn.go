package system

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"os"
	"slices"
	"syscall"
	"time"
)

const (
	// window is how much may be on its way to a reader before the writer waits.
	window = 1 << 20
	// windowPoll is how often such a writer looks again.
	windowPoll = 5 * time.Millisecond
)

// conn is one end of a connection that behaves as TCP does. One goroutine at a time may read it.
type conn struct {
	system  *System
	owner   *process
	out     direction
	address *net.TCPAddr
	peer    *conn
	closed  bool

	// inbound is what the peer has sent, in the order of arrival. A packet with an error ends it.
	inbound []packet
	queued  int
	// readable fires when a reader has something to do.
	readable                    *time.Timer
	readDeadline, writeDeadline time.Time
}

type packet struct {
	arrives time.Time
	data    []byte
	err     error
}

var errReset = os.NewSyscallError("read", syscall.ECONNRESET)

func (s *System) newConn(owner *process, out direction, address *net.TCPAddr) *conn {
	c := &conn{system: s, owner: owner, out: out, address: address, readable: time.NewTimer(0)}
	s.conns = append(s.conns, c)
	return c
}

func (c *conn) failure(op string, err error) error {
	return &net.OpError{Op: op, Net: "tcp", Source: c.address, Addr: c.peer.address, Err: err}
}

func passed(deadline time.Time) bool { return !deadline.IsZero() && !time.Now().Before(deadline) }

// next returns when the first packet can be read, or zero if none can.
func (c *conn) next() time.Time {
	if len(c.inbound) == 0 || c.system.links[c.peer.out].Blocked {
		return time.Time{}
	}
	return c.inbound[0].arrives
}

func (c *conn) wakeReader() {
	at := c.next()
	if at.IsZero() || !c.readDeadline.IsZero() && c.readDeadline.Before(at) {
		at = c.readDeadline
	}
	switch {
	case c.closed:
		c.readable.Reset(0)
	case !at.IsZero():
		c.readable.Reset(time.Until(at))
	}
}

func (c *conn) Read(p []byte) (n int, err error) {
	for ; !c.closed && !passed(c.readDeadline); <-c.readable.C {
		for n < len(p) && passed(c.next()) && c.inbound[0].err == nil {
			first := &c.inbound[0]
			count := copy(p[n:], first.data)
			n, c.queued = n+count, c.queued-count
			if first.data = first.data[count:]; len(first.data) == 0 {
				c.inbound = slices.Delete(c.inbound, 0, 1)
			}
		}
		switch {
		case n > 0 || len(p) == 0:
			return n, nil
		case passed(c.next()) && c.inbound[0].err == io.EOF:
			return 0, io.EOF
		case passed(c.next()):
			return 0, c.failure("read", c.inbound[0].err)
		}
		c.wakeReader()
	}
	if c.closed {
		return 0, c.failure("read", net.ErrClosed)
	}
	return 0, c.failure("read", os.ErrDeadlineExceeded)
}

// end returns the packet that ends what the peer sends, if there is one yet.
func (c *conn) end() *packet {
	if n := len(c.inbound); n > 0 && c.inbound[n-1].err != nil {
		return &c.inbound[n-1]
	}
	return nil
}

func (c *conn) Write(p []byte) (int, error) {
	for ; ; time.Sleep(windowPoll) {
		switch end := c.end(); {
		case c.closed:
			return 0, c.failure("write", net.ErrClosed)
		case passed(c.writeDeadline):
			return 0, c.failure("write", os.ErrDeadlineExceeded)
		case end != nil && passed(end.arrives) && !c.system.links[c.peer.out].Blocked:
			return 0, c.failure("write", os.NewSyscallError("write", syscall.EPIPE))
		case c.peer.queued < window:
			return c.send(p), nil
		}
	}
}

// TryWrite implements [host.TryWriter]. Now and then it takes only a part, as a full socket does.
func (c *conn) TryWrite(p []byte) int {
	if c.closed || c.end() != nil || c.peer.queued >= window {
		return 0
	}
	if c.system.random.IntN(50) == 0 {
		p = p[:c.system.random.IntN(len(p)+1)]
	}
	return c.send(p)
}

func (c *conn) send(p []byte) int {
	if len(p) > 0 {
		var record [16]byte
		binary.LittleEndian.PutUint64(record[:], uint64(time.Now().UnixNano()))
		binary.LittleEndian.PutUint64(record[8:], uint64(len(p)))
		c.system.digest.Write(record[:])
		c.peer.receive(packet{data: bytes.Clone(p)}, 0)
	}
	return len(p)
}

// receive queues a packet that the peer sends after a delay.
func (c *conn) receive(p packet, delay time.Duration) {
	if c.end() != nil || c.closed {
		return
	}
	p.arrives = time.Now().Add(delay + c.system.latency(c.peer.out))
	if n := len(c.inbound); n > 0 && p.arrives.Before(c.inbound[n-1].arrives) {
		p.arrives = c.inbound[n-1].arrives
	}
	c.inbound, c.queued = append(c.inbound, p), c.queued+len(p.data)
	c.wakeReader()
}

// reset loses a random end of what is on its way here, and fails the connection after a delay.
func (c *conn) reset(delay time.Duration) {
	if c.end() == nil {
		kept := c.system.random.IntN(len(c.inbound) + 1)
		for _, lost := range c.inbound[kept:] {
			c.queued -= len(lost.data)
		}
		c.inbound = c.inbound[:kept]
		c.receive(packet{err: errReset}, delay)
	}
}

func (c *conn) Close() error {
	if c.closed {
		return c.failure("close", net.ErrClosed)
	}
	c.closed, c.inbound, c.queued = true, nil, 0
	c.system.conns = slices.DeleteFunc(c.system.conns, func(other *conn) bool { return other == c })
	c.wakeReader()
	c.peer.receive(packet{err: io.EOF}, 0)
	return nil
}

func (c *conn) LocalAddr() net.Addr { return c.address }

func (c *conn) RemoteAddr() net.Addr { return c.peer.address }

func (c *conn) SetDeadline(t time.Time) error {
	c.writeDeadline = t
	return c.SetReadDeadline(t)
}

func (c *conn) SetReadDeadline(t time.Time) error {
	c.readDeadline = t
	c.wakeReader()
	return nil
}

func (c *conn) SetWriteDeadline(t time.Time) error {
	c.writeDeadline = t
	return nil
}
