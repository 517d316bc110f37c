package clientport

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
)

const (
	http2Preface    = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
	frameHeaderSize = 9
	maxFrameSize    = 16 << 10
)

// replayed is a connection whose first bytes were read in order to sort it. Once it
// has replayed them, a read goes straight to the socket or to TLS.
type replayed struct {
	net.Conn
	unread []byte
}

func (c *replayed) Read(p []byte) (int, error) {
	if len(c.unread) == 0 {
		return c.Conn.Read(p)
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

// CloseWrite lets net/http send an error to a client that is still writing.
func (c *replayed) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return nil
}

// conn is a client's connection, with what its handshake has shown.
type conn struct {
	replayed
	tls          *tls.ConnectionState // nil without TLS
	offeredHTTP1 bool
	// certified is set if the client has shown a certificate.
	certified *certifiedConn
	// relay is set if net/http serves the connection as HTTP/2.
	relay *relay
}

func newConn(raw net.Conn, state *tls.ConnectionState) *conn {
	return &conn{replayed: replayed{Conn: raw}, tls: state}
}

// sniff reports whether the client speaks HTTP/2. If so it also waits for the
// client's first frame, the last thing that gRPC's handshake reads: a client that
// stalled there would keep GracefulStop from sending GOAWAY to anyone.
func (c *conn) sniff() (isHTTP2 bool, err error) {
	for len(c.unread) < len(http2Preface) && strings.HasPrefix(http2Preface, string(c.unread)) {
		var buffer [len(http2Preface)]byte
		n, err := io.ReadAtLeast(c.Conn, buffer[len(c.unread):], 1)
		if err != nil {
			return false, err
		}
		c.unread = append(c.unread, buffer[len(c.unread):][:n]...)
	}
	if string(c.unread) != http2Preface {
		return false, nil
	}
	header, err := c.readAhead(frameHeaderSize)
	if err != nil {
		return true, err
	}
	const settingsFrame = 4
	length := int(header[0])<<16 | int(header[1])<<8 | int(header[2])
	if header[3] != settingsFrame || length > maxFrameSize {
		return true, fmt.Errorf("HTTP/2 began with a frame of type %d and %d bytes, not with SETTINGS", header[3], length)
	}
	_, err = c.readAhead(length)
	return true, err
}

func (c *conn) readAhead(n int) ([]byte, error) {
	data := make([]byte, n)
	_, err := io.ReadFull(c.Conn, data)
	c.unread = append(c.unread, data...)
	return data, err
}

// Credentials is the option that a server given to [Port.Admit] needs, so that
// its handlers find credentials.TLSInfo in the peer of a TLS connection.
func Credentials() grpc.ServerOption { return grpc.Creds(finishedHandshake{}) }

// CountingCredentials is [Credentials] for a server whose bytes are counted.
func CountingCredentials(sent, received prometheus.Counter) grpc.ServerOption {
	return grpc.Creds(finishedHandshake{sent, received})
}

// finishedHandshake tells gRPC about the handshake that the port has done.
type finishedHandshake struct{ sent, received prometheus.Counter }

func (f finishedHandshake) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	sorted, ok := raw.(*conn)
	if f.sent != nil {
		raw = meteredConn{raw, f.sent, f.received}
	}
	if !ok || sorted.tls == nil {
		return insecure.NewCredentials().ServerHandshake(trackClose(raw))
	}
	return trackClose(raw), credentials.TLSInfo{
		State:          *sorted.tls,
		CommonAuthInfo: credentials.CommonAuthInfo{SecurityLevel: credentials.PrivacyAndIntegrity},
	}, nil
}

func (finishedHandshake) ClientHandshake(context.Context, string, net.Conn) (net.Conn, credentials.AuthInfo, error) {
	return nil, nil, errors.New("the client port's credentials cannot dial")
}

func (finishedHandshake) Info() credentials.ProtocolInfo {
	return credentials.ProtocolInfo{SecurityProtocol: "tls"}
}

func (f finishedHandshake) Clone() credentials.TransportCredentials { return f }

func (finishedHandshake) OverrideServerName(string) error { return nil }

type meteredConn struct {
	net.Conn
	sent, received prometheus.Counter
}

func (c meteredConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.received.Add(float64(n))
	return n, err
}

func (c meteredConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	c.sent.Add(float64(n))
	return n, err
}
