package cluster

import (
	"context"
	"net"
	"slices"
	"sync"
	"time"
)

// serve puts a proxy in front of a member's peer port.
func (n *network) serve(m *Member) error {
	return n.accept(m.proxyPort.address, func(conn net.Conn) { n.relay(conn, m) })
}

// accept hands each connection at an address to relay, until the network is closed.
func (n *network) accept(address string, relay func(net.Conn)) error {
	listener, err := n.host.Listen("tcp4", address)
	if err != nil {
		return err
	}
	context.AfterFunc(n.ctx, func() { _ = listener.Close() })
	n.relays.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			n.relays.Go(func() { relay(conn) })
		}
	})
	return nil
}

func (n *network) relay(in net.Conn, to *Member) {
	ctx, cancel := context.WithCancel(n.ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = in.Close() })
	out, err := n.host.Dial(ctx, "tcp4", to.peerPort.address)
	if err != nil {
		return
	}
	context.AfterFunc(ctx, func() { _ = out.Close() })

	caller := &caller{conn: in, running: n.running}
	n.mu.Lock()
	n.connections[caller] = connection{to, cancel}
	n.mu.Unlock()
	defer func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		delete(n.connections, caller)
	}()
	var directions sync.WaitGroup
	directions.Go(func() {
		defer cancel()
		n.pump(ctx, out, in, func() pair { return pair{caller.member(), to} })
	})
	n.pump(ctx, in, out, func() pair { return pair{to, caller.member()} })
	cancel()
	directions.Wait()
}

func (n *network) pump(ctx context.Context, dst, src net.Conn, direction func() pair) {
	buffer := make([]byte, 32<<10)
	for {
		size, readErr := src.Read(buffer)
		if size > 0 && !n.awaitOpen(ctx, direction) {
			return
		}
		if _, err := dst.Write(buffer[:size]); err != nil || readErr != nil {
			return
		}
	}
}

// awaitOpen waits until bytes may pass. It asks for the direction only during
// a fault, because finding who made a connection is slow.
func (n *network) awaitOpen(ctx context.Context, direction func() pair) bool {
	for {
		n.mu.Lock()
		healthy := len(n.links) == 0
		n.mu.Unlock()
		if healthy {
			return true
		}
		l := direction()
		if l.from == nil || l.to == nil {
			// The process that dialled has exited, or is no member. Its bytes must not
			// cross the partition.
			return false
		}
		n.mu.Lock()
		state, changed := n.links[l], n.changed
		n.mu.Unlock()
		var delayed <-chan time.Time
		if !state.Blocked {
			delayed = time.After(state.Delay)
		}
		select {
		case <-delayed:
			return true
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
}

// caller is the member that made a connection, found when first needed.
type caller struct {
	conn    net.Conn
	running func() []*Member
	once    sync.Once
	found   *Member
}

func (c *caller) member() *Member {
	c.once.Do(func() {
		members := c.running()
		// An etcd that runs under Rung dials its peers itself.
		for _, process := range []func(*Member) int{(*Member).PID, (*Member).Child} {
			pids := make([]int, len(members))
			for i, m := range members {
				pids[i] = process(m)
			}
			if pid := dialer(c.conn, pids); pid != 0 {
				c.found = members[slices.Index(pids, pid)]
				return
			}
		}
	})
	return c.found
}
