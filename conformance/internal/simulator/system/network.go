package system

import (
	"context"
	"net"
	"net/netip"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/rungkv/rung/internal/cluster"
)

const (
	// backlog is how many connections may wait to be accepted.
	backlog = 1024
	// redial is how often a connection is tried while the way is blocked.
	redial = 200 * time.Millisecond
)

type direction struct{ from, to cluster.Machine }

func (d direction) reverse() direction { return direction{d.to, d.from} }

// SetLink implements [cluster.System].
func (s *System) SetLink(from, to cluster.Machine, link cluster.Link) {
	s.links[direction{from, to}] = link
	for _, c := range s.conns {
		c.wakeReader()
	}
}

// Disconnect implements [cluster.System].
func (s *System) Disconnect(a, b cluster.Machine) {
	for _, c := range s.conns {
		if c.out == (direction{a, b}) || c.out == (direction{b, a}) {
			c.reset(0)
		}
	}
}

// latency returns the time that bytes take which are sent now.
func (s *System) latency(d direction) time.Duration {
	return s.about(s.speeds.network) + s.links[d].Delay
}

// listener is the harness's if it has no owner.
type listener struct {
	system  *System
	owner   *process
	address *net.TCPAddr
	waiting chan *conn
}

func (s *System) listen(owner *process, address string) (net.Listener, error) {
	parsed, err := netip.ParseAddrPort(address)
	if err == nil && s.listeners[address] != nil {
		err = os.NewSyscallError("bind", syscall.EADDRINUSE)
	}
	if err != nil {
		return nil, &net.OpError{Op: "listen", Net: "tcp", Err: err}
	}
	l := &listener{system: s, owner: owner, address: net.TCPAddrFromAddrPort(parsed), waiting: make(chan *conn, backlog)}
	s.listeners[address] = l
	return l, nil
}

func (l *listener) Addr() net.Addr { return l.address }

func (l *listener) Accept() (net.Conn, error) {
	if c, open := <-l.waiting; open {
		return c, nil
	}
	return nil, &net.OpError{Op: "accept", Net: "tcp", Addr: l.address, Err: net.ErrClosed}
}

func (l *listener) Close() error {
	if l.system.listeners[l.address.String()] != l {
		return &net.OpError{Op: "close", Net: "tcp", Addr: l.address, Err: net.ErrClosed}
	}
	delete(l.system.listeners, l.address.String())
	close(l.waiting)
	for c := range l.waiting {
		c.peer.reset(0)
		_ = c.Close() // it is open
	}
	return nil
}

func (s *System) dial(ctx context.Context, caller *process, address string) (net.Conn, error) {
	failed := func(err error) (net.Conn, error) { return nil, &net.OpError{Op: "dial", Net: "tcp", Err: err} }
	way := direction{from: caller.machineOrNone()}
	for wait := s.latency(way); ; wait = redial {
		if l := s.listeners[address]; l != nil {
			way.to = l.owner.machineOrNone()
			wait += s.links[way].Delay + s.links[way.reverse()].Delay
		}
		select {
		case <-ctx.Done():
			return failed(ctx.Err())
		case <-time.After(wait):
		}
		l := s.listeners[address]
		if l == nil {
			return failed(os.NewSyscallError("connect", syscall.ECONNREFUSED))
		}
		way.to = l.owner.machineOrNone()
		if s.links[way].Blocked || s.links[way.reverse()].Blocked || len(l.waiting) == backlog {
			continue
		}
		s.lastPort++
		near := s.newConn(caller, way, &net.TCPAddr{IP: l.address.IP, Port: s.lastPort % (1 << 16)})
		far := s.newConn(l.owner, way.reverse(), l.address)
		near.peer, far.peer = far, near
		l.waiting <- far
		return near, nil
	}
}

// closeSockets closes those of a process that has ended. If its machine has crashed with it,
// what it has sent may be lost, and the other ends may hear nothing for a while.
func (s *System) closeSockets(p *process, crashed bool) {
	silence := oneOf(s.random, 0, s.about(time.Second))
	for _, l := range s.listeners {
		if l.owner == p {
			_ = l.Close() // it is open
		}
	}
	for _, c := range slices.Clone(s.conns) {
		if c.owner != p {
			continue
		}
		if crashed {
			c.peer.reset(silence)
		}
		_ = c.Close() // it is open
	}
}

// endSilence lets the peers of a machine that is up again hear that their connections are gone.
func (s *System) endSilence(machine cluster.Machine) {
	for _, c := range s.conns {
		if c.out.to != machine || !c.peer.closed {
			continue
		}
		for i := range c.inbound {
			c.inbound[i].arrives = time.Now()
		}
		c.wakeReader()
	}
}
