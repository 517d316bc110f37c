package clientport

import (
	"context"
	"net"

	"google.golang.org/grpc/peer"
)

// Connection returns a context that ends when the connection of a gRPC call is
// closed. The call's own context ends before its response is sent.
func Connection(call context.Context) context.Context {
	if p, found := peer.FromContext(call); found {
		if addr, tracked := p.LocalAddr.(trackedAddr); tracked {
			return addr.open
		}
	}
	return context.Background()
}

// trackedConn tells its calls when it is closed. It does so through its local
// address, as gRPC shows them nothing else of it.
type trackedConn struct {
	net.Conn
	addr   trackedAddr
	closed context.CancelFunc
}

type trackedAddr struct {
	net.Addr
	open context.Context
}

func trackClose(c net.Conn) net.Conn {
	open, closed := context.WithCancel(context.Background())
	return &trackedConn{c, trackedAddr{c.LocalAddr(), open}, closed}
}

func (c *trackedConn) LocalAddr() net.Addr { return c.addr }

func (c *trackedConn) Close() error {
	c.closed()
	return c.Conn.Close()
}
