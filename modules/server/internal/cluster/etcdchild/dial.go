package etcdchild

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"path/filepath"
)

// DialPeer connects to etcd's peer listener, which speaks plain HTTP.
func (c *Child) DialPeer(ctx context.Context) (net.Conn, error) { return c.dial(ctx, peerSocket) }

// DialHTTP connects to etcd's listener for plain HTTP from clients, such as /health and /metrics.
func (c *Child) DialHTTP(ctx context.Context) (net.Conn, error) { return c.dial(ctx, httpSocket) }

// DialAs connects to etcd's gRPC as the holder of a certificate with the common name, or of
// none if name is empty. The caller adds no TLS. etcd answers no client until it has joined
// a quorum, so after a start the handshake may wait for ctx.
func (c *Child) DialAs(ctx context.Context, name string) (net.Conn, error) {
	if name == "" {
		return c.dial(ctx, plainSocket)
	}
	settings, err := c.authority.caller(name)
	if err != nil {
		return nil, fmt.Errorf("making a certificate for %q: %w", name, err)
	}
	conn, err := c.dial(ctx, tlsSocket)
	if err != nil {
		return nil, err
	}
	secured := tls.Client(conn, settings)
	if err := secured.HandshakeContext(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("etcd does not answer: %w", err), conn.Close())
	}
	return secured, nil
}

func (c *Child) dial(ctx context.Context, socket string) (net.Conn, error) {
	now := c.state.Load()
	if now.problem != nil {
		return nil, now.problem
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", filepath.Join(now.sockets, socket))
	if err != nil {
		return nil, fmt.Errorf("etcd is starting or stopping: %w", err)
	}
	return conn, nil
}
