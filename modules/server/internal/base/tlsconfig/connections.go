package tlsconfig

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"log/slog"
	"maps"
	"net"
	"slices"
	"sync"
	"time"
)

// leavingTime is how long a connection lasts once it is no longer trusted. In that
// time a client that has a new certificate finishes its calls, and a bundle that
// was caught between two writes is completed.
const leavingTime = 2 * time.Second

// connections are the open ones whose other end has shown a certificate.
type connections struct {
	mu  sync.Mutex
	all map[*connection]struct{}
}

type connection struct {
	socket net.Conn
	state  tls.ConnectionState
	leave  func()

	// Only recheck uses these: the trust under which it last passed, and since when it fails.
	passed  trust
	failing time.Time
}

// Track has [Source.Run] close the socket under a TLS connection once its other end
// is no longer trusted. If leave is not nil it is called a little earlier, to ask that
// end to connect again, and must not block. Call forget when the connection is closed.
func (s *Source) Track(socket net.Conn, state tls.ConnectionState, leave func()) (forget func()) {
	if len(state.PeerCertificates) == 0 {
		return func() {}
	}
	c := &connection{socket: socket, state: state, leave: leave}
	s.open.mu.Lock()
	defer s.open.mu.Unlock()
	if s.open.all == nil {
		s.open.all = map[*connection]struct{}{}
	}
	s.open.all[c] = struct{}{}
	return func() { s.open.forget(c) }
}

func (open *connections) forget(c *connection) {
	open.mu.Lock()
	defer open.mu.Unlock()
	delete(open.all, c)
}

func (open *connections) recheck(now time.Time, trusted trust, logger *slog.Logger) {
	open.mu.Lock()
	all := slices.Collect(maps.Keys(open.all))
	open.mu.Unlock()
	for _, c := range all {
		if c.passed == trusted {
			continue
		}
		switch err := trusted.stillAdmits(c.state, now); {
		case err == nil:
			c.passed, c.failing = trusted, time.Time{}
		case c.failing.IsZero():
			c.passed, c.failing = trust{}, now
			if c.leave != nil {
				c.leave()
			}
		case now.Sub(c.failing) >= leavingTime:
			logger.Warn("closed a connection whose certificate is no longer trusted",
				"remote", c.socket.RemoteAddr(), "name", c.state.PeerCertificates[0].Subject.CommonName, "reason", err)
			_ = c.socket.Close()
			open.forget(c)
		}
	}
}

// stillAdmits judges a connection that has passed its handshake. While the authority
// that admitted it is in the bundle, no dates are compared.
func (t trust) stillAdmits(state tls.ConnectionState, now time.Time) error {
	if err := t.revoked.check(state); err != nil || t.authorities == nil {
		return err
	}
	for _, chain := range state.VerifiedChains {
		root := chain[len(chain)-1]
		if slices.ContainsFunc(t.authorities.certs, func(c *x509.Certificate) bool {
			return bytes.Equal(c.RawSubjectPublicKeyInfo, root.RawSubjectPublicKeyInfo) && bytes.Equal(c.RawSubject, root.RawSubject)
		}) {
			return nil
		}
	}
	return t.verify(state.PeerCertificates, now)
}
