package peer

import (
	"context"
	"crypto/x509"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/rungkv/rung/modules/server/internal/base/tlsconfig"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
)

const (
	// The other members are asked at most once in askInterval, and their answer holds for answerLife.
	askInterval = time.Second
	answerLife  = 10 * time.Second
)

// A Gate keeps strangers from a peer port that has no CA file. Anyone can get a certificate
// that the system trusts, so the caller's must also be valid for the host of a member.
type Gate struct {
	TLS     *tlsconfig.Source
	Members func() *membership.State
	// Ask returns the peer URLs that the members at the given ones list. A member that
	// lags may be called by a leader of which it has not yet heard.
	Ask    func(ctx context.Context, members []string) []string
	Logger *slog.Logger

	mu       sync.Mutex
	asked    time.Time
	answer   []string
	answered time.Time
}

// Guard hangs up on a stranger before next, which should hold every route.
func (g *Gate) Guard(next http.Handler) http.Handler {
	if !g.TLS.AdmitsPublic() {
		return next
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.TLS != nil && !g.admits(r) {
			cert := r.TLS.PeerCertificates[0]
			g.Logger.Warn("refused a peer whose certificate names neither a member's host nor, with --discovery-srv, the domain; "+
				"add it with `etcdctl member add`, correct its certificate, or set --peer-trusted-ca-file",
				"remote", r.RemoteAddr, "names", cert.DNSNames, "addresses", cert.IPAddresses)
			panic(http.ErrAbortHandler)
		}
		next.ServeHTTP(w, r)
	})
}

func (g *Gate) admits(r *http.Request) bool {
	cert, cluster := r.TLS.PeerCertificates[0], g.Members()
	if domain := g.TLS.Domain(); domain != "" {
		return cert.VerifyHostname(domain) == nil
	}
	var known []string
	for _, m := range cluster.Members {
		known = append(known, m.PeerURLs...)
	}
	if namesAny(cert, known) {
		return true
	}
	// A removed member may call under its own ID, so that it learns of its removal.
	if caller, err := parseHello(r.Header.Get(helloHeader)); err == nil && r.URL.Path == Route &&
		slices.ContainsFunc(cluster.Removed, func(m membership.Member) bool { return m.ID == caller.Member && namesAny(cert, m.PeerURLs) }) {
		return true
	}
	return namesAny(cert, g.listedByOthers(r.Context(), known))
}

// listedByOthers holds no lock while it asks, since the others may be asking this member.
func (g *Gate) listedByOthers(ctx context.Context, known []string) []string {
	g.mu.Lock()
	defer g.mu.Unlock()
	if time.Since(g.asked) >= askInterval {
		g.asked = time.Now()
		g.mu.Unlock()
		answer := g.Ask(context.WithoutCancel(ctx), known) // a stranger must not spoil it by hanging up
		g.mu.Lock()
		g.answer, g.answered = answer, time.Now()
	}
	if time.Since(g.answered) > answerLife {
		return nil
	}
	return g.answer
}

func namesAny(cert *x509.Certificate, peerURLs []string) bool {
	return slices.ContainsFunc(peerURLs, func(address string) bool {
		u, err := url.Parse(address)
		return err == nil && cert.VerifyHostname(u.Hostname()) == nil
	})
}
