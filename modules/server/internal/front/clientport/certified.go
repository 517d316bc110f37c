package clientport

import (
	"crypto/tls"
	"net"
	"sync"
	"sync/atomic"

	"github.com/rungkv/rung/modules/server/internal/base/tlsconfig"
)

// The parts of HTTP/2 that decide where a GOAWAY frame may be put.
const (
	headersFrame      = 1
	goAwayFrame       = 7
	continuationFrame = 9
	endHeadersFlag    = 4
)

// goAway asks the client to open no more streams, and cancels none that it has.
var goAway = []byte{0, 0, 8, goAwayFrame, 0, 0, 0, 0, 0, 0x7f, 0xff, 0xff, 0xff, 0, 0, 0, 0}

// certifiedConn is the connection of a client that has shown a certificate. Before it
// is closed for a certificate that is no longer trusted, it asks the client to connect
// again, so that one with a new certificate loses no request. Neither gRPC nor net/http
// can send GOAWAY on a single connection, so it puts that frame between theirs.
type certifiedConn struct {
	*tls.Conn
	isHTTP2 bool
	forget  func()
	leaving atomic.Bool

	writing sync.Mutex
	written framePosition
}

// certify has source watch over the connection, and reports whether it has a certificate to watch.
func (c *conn) certify(socket net.Conn, source *tlsconfig.Source, isHTTP2 bool) bool {
	secure, ok := c.Conn.(*tls.Conn)
	if !ok || len(c.tls.PeerCertificates) == 0 {
		return false
	}
	c.certified = &certifiedConn{Conn: secure, isHTTP2: isHTTP2}
	c.certified.forget = source.Track(socket, *c.tls, c.certified.leave)
	c.Conn = c.certified
	return true
}

func (c *certifiedConn) Write(p []byte) (int, error) {
	if !c.isHTTP2 {
		return c.Conn.Write(p)
	}
	c.writing.Lock()
	defer c.writing.Unlock()
	n, err := c.Conn.Write(p)
	c.written.advance(p[:n])
	c.sendGoAway()
	return n, err
}

func (c *certifiedConn) Close() error {
	c.forget()
	return c.Conn.Close()
}

func (c *certifiedConn) leave() {
	if c.leaving.Swap(true) || !c.isHTTP2 {
		return
	}
	go func() { // it waits for a client that does not read only until the socket is closed
		c.writing.Lock()
		defer c.writing.Unlock()
		c.sendGoAway()
	}()
}

// sendGoAway sends GOAWAY if the client is to leave and that frame may come next. The
// caller holds writing.
func (c *certifiedConn) sendGoAway() {
	if c.leaving.Load() && c.written.takesGoAway() {
		c.written.advance(goAway)
		_, _ = c.Conn.Write(goAway) // the server's next write fails too
	}
}

// framePosition follows the frames that a server writes.
type framePosition struct {
	header [frameHeaderSize]byte
	// filled counts the bytes of an unfinished header, and missing those that a payload lacks.
	filled, missing int
	// mayInterrupt is false before the first frame, which must be SETTINGS, and within a header block.
	mayInterrupt bool
	goneAway     bool
}

func (f *framePosition) advance(written []byte) {
	for len(written) > 0 {
		if f.missing > 0 {
			n := min(f.missing, len(written))
			f.missing, written = f.missing-n, written[n:]
			continue
		}
		n := copy(f.header[f.filled:], written)
		if f.filled, written = f.filled+n, written[n:]; f.filled == frameHeaderSize {
			kind, flags := f.header[3], f.header[4]
			f.filled, f.missing = 0, int(f.header[0])<<16|int(f.header[1])<<8|int(f.header[2])
			f.mayInterrupt = kind != headersFrame && kind != continuationFrame || flags&endHeadersFlag != 0
			f.goneAway = f.goneAway || kind == goAwayFrame
		}
	}
}

func (f *framePosition) takesGoAway() bool {
	return f.filled == 0 && f.missing == 0 && f.mayInterrupt && !f.goneAway
}
