package cluster

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
)

// Block holds back every byte that one member sends to another, on connections
// made by either, until Heal. The other direction still flows, so on its own
// this is a one-way partition. Clients are not affected.
func (c *Cluster) Block(from, to *Member) error {
	if !c.config.Proxies {
		return errors.New("partitions need a cluster made with Config.Proxies")
	}
	c.network.update(func(blocked map[link]bool) { blocked[link{from, to}] = true })
	return nil
}

// Isolate cuts the given members off from all others, in both directions.
func (c *Cluster) Isolate(side ...*Member) error {
	for _, outside := range c.Members() {
		if slices.Contains(side, outside) {
			continue
		}
		for _, inside := range side {
			if err := errors.Join(c.Block(inside, outside), c.Block(outside, inside)); err != nil {
				return err
			}
		}
	}
	return nil
}

// Heal ends all partitions. As on a real network, the bytes that were held
// back arrive late on the connections that have survived.
func (c *Cluster) Heal() {
	c.network.update(func(blocked map[link]bool) { clear(blocked) })
}

type link struct{ from, to *Member }

// network is a proxy in front of each member's peer port.
type network struct {
	running func() []*Member
	ctx     context.Context
	cancel  context.CancelFunc
	relays  sync.WaitGroup

	mu      sync.Mutex
	blocked map[link]bool
	changed chan struct{} // closed and replaced when blocked changes
}

func newNetwork(running func() []*Member) *network {
	ctx, cancel := context.WithCancel(context.Background())
	return &network{running: running, ctx: ctx, cancel: cancel, blocked: map[link]bool{}, changed: make(chan struct{})}
}

func (n *network) close() {
	n.cancel()
	n.relays.Wait()
}

func (n *network) update(change func(map[link]bool)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	change(n.blocked)
	close(n.changed)
	n.changed = make(chan struct{})
}

// isolates reports whether the member is cut off from most of the others in
// either direction.
func (n *network) isolates(m *Member) bool {
	members := n.running()
	n.mu.Lock()
	defer n.mu.Unlock()
	cut := 0
	for _, other := range members {
		if n.blocked[link{m, other}] || n.blocked[link{other, m}] {
			cut++
		}
	}
	return 2*cut > len(members)
}

func (n *network) serve(m *Member) error {
	return n.accept(m.proxyPort.address(), func(conn net.Conn) { n.relay(conn, m) })
}

// accept hands each connection at an address to relay, until the network is closed.
func (n *network) accept(address string, relay func(net.Conn)) error {
	listener, err := net.Listen("tcp4", address)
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
	out, err := new(net.Dialer).DialContext(ctx, "tcp4", to.peerPort.address())
	if err != nil {
		return
	}
	context.AfterFunc(ctx, func() { _ = out.Close() })

	caller := &caller{conn: in, running: n.running}
	var directions sync.WaitGroup
	directions.Go(func() {
		defer cancel()
		n.pump(ctx, out, in, func() link { return link{caller.member(), to} })
	})
	n.pump(ctx, in, out, func() link { return link{to, caller.member()} })
	cancel()
	directions.Wait()
}

func (n *network) pump(ctx context.Context, dst, src net.Conn, direction func() link) {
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
// a partition, because finding who made a connection is slow.
func (n *network) awaitOpen(ctx context.Context, direction func() link) bool {
	for {
		n.mu.Lock()
		healthy := len(n.blocked) == 0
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
		blocked, changed := n.blocked[l], n.changed
		n.mu.Unlock()
		if !blocked {
			return true
		}
		select {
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
		pids := make([]int, len(members))
		for i, m := range members {
			pids[i] = m.PID()
		}
		if pid := dialer(c.conn, pids); pid != 0 {
			c.found = members[slices.Index(pids, pid)]
		}
	})
	return c.found
}
