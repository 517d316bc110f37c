package cluster

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/rungkv/rung/modules/core/host"
)

var errNoProxies = errors.New("faults of the network need a cluster made with Config.Proxies")

// Block holds back every byte that one member sends to another, on connections
// made by either, until Heal. The other direction still flows, so on its own
// this is a one-way partition. Clients are not affected.
func (c *Cluster) Block(from, to *Member) error {
	return c.changeLink(from, to, func(l *Link) { l.Blocked = true })
}

// Slow delays the bytes that one member sends to another, until Heal.
func (c *Cluster) Slow(from, to *Member, delay time.Duration) error {
	return c.changeLink(from, to, func(l *Link) { l.Delay = delay })
}

func (c *Cluster) changeLink(from, to *Member, change func(*Link)) error {
	if !c.config.Proxies && c.config.System == nil {
		return errNoProxies
	}
	n := c.network
	n.mu.Lock()
	defer n.mu.Unlock()
	link := n.links[pair{from, to}]
	change(&link)
	n.setLocked(pair{from, to}, link)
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

// Heal ends all partitions and delays. As on a real network, the bytes that were held
// back arrive late on the connections that have survived.
func (c *Cluster) Heal() {
	n := c.network
	n.mu.Lock()
	defer n.mu.Unlock()
	for p := range n.links {
		n.setLocked(p, Link{})
	}
}

// Disconnect breaks the connections between two members, who may make new ones.
func (c *Cluster) Disconnect(a, b *Member) error {
	if c.config.System != nil {
		c.config.System.Disconnect(a.Machine(), b.Machine())
		return nil
	}
	if !c.config.Proxies {
		return errNoProxies
	}
	c.network.mu.Lock()
	connections := maps.Clone(c.network.connections)
	c.network.mu.Unlock()
	for from, conn := range connections {
		if ends := (pair{from.member(), conn.to}); ends == (pair{a, b}) || ends == (pair{b, a}) {
			conn.end()
		}
	}
	return nil
}

type pair struct{ from, to *Member }

// network is the state of the links between members. A [System] acts on it, or else a
// proxy in front of each member's peer port.
type network struct {
	system  System
	host    host.Host
	running func() []*Member
	ctx     context.Context
	cancel  context.CancelFunc
	relays  sync.WaitGroup

	mu          sync.Mutex
	links       map[pair]Link // those that are not healthy
	changed     chan struct{} // closed and replaced when links changes
	connections map[*caller]connection
}

// connection is one that a proxy relays.
type connection struct {
	to  *Member
	end func()
}

func newNetwork(system System, running func() []*Member) *network {
	ctx, cancel := context.WithCancel(context.Background())
	return &network{
		system: system, host: host.Host{Network: system}, running: running, ctx: ctx, cancel: cancel,
		links: map[pair]Link{}, changed: make(chan struct{}), connections: map[*caller]connection{},
	}
}

func (n *network) close() {
	n.cancel()
	n.relays.Wait()
}

func (n *network) setLocked(p pair, link Link) {
	if n.links[p] = link; link == (Link{}) {
		delete(n.links, p)
	}
	if n.system != nil {
		n.system.SetLink(p.from.Machine(), p.to.Machine(), link)
	}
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
		if n.links[pair{m, other}].Blocked || n.links[pair{other, m}].Blocked {
			cut++
		}
	}
	return 2*cut > len(members)
}
