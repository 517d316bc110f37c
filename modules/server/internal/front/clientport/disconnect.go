package clientport

import (
	"context"
	"net"

	"google.golang.org/grpc/peer"
)

// remoteAddr leads from a call's peer back to its connection, which gRPC does
// not show to handlers.
type remoteAddr struct {
	net.Addr
	conn net.Conn
}

func (c *conn) RemoteAddr() net.Addr { return remoteAddr{c.Conn.RemoteAddr(), c.Conn} }

// Disconnect closes the connection of a gRPC call that came through a [Port].
// Nothing else makes gRPC drop what it has queued for a client that does not read.
func Disconnect(call context.Context) {
	if caller, ok := peer.FromContext(call); ok {
		if addr, ok := caller.Addr.(remoteAddr); ok {
			_ = addr.conn.Close() // the client may have closed it first
		}
	}
}
