package cluster

import (
	"context"
	"io"
	"net"
	"strings"
	"sync"
)

// Route is a second way to the members' client ports, which can be cut while other
// clients go on. A cluster that follows uses it to lose sight of its source.
type Route struct {
	urls    []string
	network *network

	mu sync.Mutex
	// whole ends when the route is cut, and with it every connection.
	whole context.Context
	cut   context.CancelFunc
}

// NewRoute opens a route to the present members, which lasts until Close.
func (c *Cluster) NewRoute() (*Route, error) {
	r := &Route{network: c.network}
	r.Mend()
	for _, m := range c.Members() {
		address, err := c.SpareAddress()
		if err != nil {
			return nil, err
		}
		if err := c.network.accept(address, func(in net.Conn) { r.relay(in, m) }); err != nil {
			return nil, err
		}
		r.urls = append(r.urls, strings.Replace(m.ClientURL(), m.clientPort.address, address, 1))
	}
	return r, nil
}

// Endpoints returns a client URL for each member.
func (r *Route) Endpoints() []string { return r.urls }

// Cut closes the route's connections, and every new one until Mend.
func (r *Route) Cut() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cut()
}

// Mend lets connections through again.
func (r *Route) Mend() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.whole == nil || r.whole.Err() != nil {
		r.whole, r.cut = context.WithCancel(r.network.ctx)
	}
}

func (r *Route) relay(in net.Conn, to *Member) {
	r.mu.Lock()
	ctx, cancel := context.WithCancel(r.whole)
	r.mu.Unlock()
	defer cancel()
	context.AfterFunc(ctx, func() { _ = in.Close() })
	out, err := r.network.host.Dial(ctx, "tcp4", to.clientPort.address)
	if err != nil {
		return
	}
	context.AfterFunc(ctx, func() { _ = out.Close() })

	// An error in either direction only ends the connection.
	var directions sync.WaitGroup
	directions.Go(func() { _, _ = io.Copy(out, in); cancel() })
	directions.Go(func() { _, _ = io.Copy(in, out); cancel() })
	directions.Wait()
}
