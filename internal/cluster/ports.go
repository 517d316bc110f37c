package cluster

import (
	"fmt"
	"math/rand/v2"
	"net"
)

// Ports come from below the ephemeral ranges of Linux and macOS. Otherwise an
// outgoing connection could take the port of a member while it is stopped.
const (
	firstPort = 10000
	portCount = 20000
)

// port is a reserved TCP port on loopback. The reservation is the UDP port of
// the same number: every process sees it, it leaves the TCP port free for the
// member, and the kernel releases it if this process dies.
type port struct {
	address string
	// reservation is nil under a [System].
	reservation net.PacketConn
}

func reservePort() (port, error) {
	var lastErr error
	start := rand.IntN(portCount)
	for i := range portCount {
		address := fmt.Sprintf("127.0.0.1:%d", firstPort+(start+i)%portCount)
		reservation, err := net.ListenPacket("udp4", address)
		if err != nil {
			lastErr = err
			continue
		}
		if lastErr = probe(address); lastErr == nil {
			return port{address, reservation}, nil
		}
		_ = reservation.Close()
	}
	return port{}, fmt.Errorf("no free port from %d to %d: %w", firstPort, firstPort+portCount-1, lastErr)
}

// probe checks that no other program listens on a TCP address. It holds the
// fork lock because a child that is forked meanwhile would keep the listener
// open until it executes.
func probe(address string) error {
	forking.Lock()
	defer forking.Unlock()
	listener, err := net.Listen("tcp4", address)
	if err != nil {
		return err
	}
	return listener.Close()
}

func (p port) release() {
	if p.reservation != nil {
		_ = p.reservation.Close()
	}
}

// reserveLocked reserves a port until Close.
func (c *Cluster) reserveLocked() (port, error) {
	if c.config.System != nil {
		return port{address: c.config.System.Reserve()}, nil
	}
	p, err := reservePort()
	c.ports = append(c.ports, p)
	return p, err
}

// SpareAddress reserves one more address on loopback until Close, as for a
// metrics port.
func (c *Cluster) SpareAddress() (string, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	p, err := c.reserveLocked()
	return p.address, err
}
