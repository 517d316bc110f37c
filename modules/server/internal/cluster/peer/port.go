package peer

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/rungkv/rung/modules/core/host"
	"github.com/rungkv/rung/modules/server/internal/base/listen"
	"github.com/rungkv/rung/modules/server/internal/base/tlsconfig"
)

const (
	headerTimeout = 10 * time.Second

	// routePrefix begins every route of Rung's own. What precedes it in a
	// request's path belongs to the name of a socket file.
	routePrefix = "/rung/"
)

var errNoTLS = errors.New("an https peer URL needs --peer-cert-file and --peer-key-file, or --peer-auto-tls")

// Dialer connects to peer URLs. TLS is nil if peers do not use it.
type Dialer struct {
	Host host.Host
	TLS  *tlsconfig.Source
}

// Dial connects to a URL, with TLS if its scheme says so.
func (d Dialer) Dial(ctx context.Context, to *url.URL) (net.Conn, error) {
	network, address, secure := endpoint(to)
	if secure && d.TLS == nil {
		return nil, errNoTLS
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := d.Host.Dial(ctx, network, address)
	if err != nil || !secure {
		return conn, err
	}
	config := d.TLS.Client(to.Hostname())
	config.ServerName = cmp.Or(config.ServerName, address) // the URL of a socket file may name no host
	secured := tls.Client(conn, config)
	if err := secured.HandshakeContext(ctx); err != nil {
		_ = conn.Close() // a cancelled handshake has closed it
		return nil, err
	}
	return trackedConn{secured, track(d.TLS, secured)}, nil
}

// track has the connection closed once its other end is no longer trusted.
func track(source *tlsconfig.Source, conn *tls.Conn) (forget func()) {
	return source.Track(conn.NetConn(), conn.ConnectionState(), nil)
}

type trackedConn struct {
	net.Conn
	forget func()
}

func (c trackedConn) Close() error {
	c.forget()
	return c.Conn.Close()
}

// Client returns an HTTP client for peer URLs. It uses no proxy, follows no
// redirect and keeps no connection.
func (d Dialer) Client() *http.Client {
	return &http.Client{
		Transport:     roundTripper(d),
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

type roundTripper Dialer

func (t roundTripper) RoundTrip(r *http.Request) (*http.Response, error) {
	socket := max(strings.LastIndex(r.URL.Path, routePrefix), 0)
	target := &url.URL{Scheme: r.URL.Scheme, Host: r.URL.Host, Path: r.URL.Path[:socket]}
	transport := &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return Dialer(t).Dial(ctx, target) },
	}
	r = r.Clone(r.Context())
	r.URL.Scheme = "http" // the connection is already as secure as the URL asks
	r.URL.Host, r.URL.Path = cmp.Or(r.URL.Host, "localhost"), r.URL.Path[socket:]
	return transport.RoundTrip(r)
}

// endpoint reads a peer URL. As in etcd, unix://name:port is a socket file of
// that name.
func endpoint(u *url.URL) (network, address string, secure bool) {
	secure = u.Scheme == "https" || u.Scheme == "unixs"
	if u.Scheme == "unix" || u.Scheme == "unixs" {
		return "unix", u.Host + u.Path, secure
	}
	return "tcp", u.Host, secure
}

// Port is the set of peer listeners.
type Port struct {
	source    *tlsconfig.Source
	listeners []net.Listener
	server    http.Server
	serving   sync.WaitGroup
}

// Listen binds every URL. Callers wait in the kernel's queue until Serve.
func Listen(on host.Host, urls []url.URL, source *tlsconfig.Source) (*Port, error) {
	p := &Port{source: source}
	for _, u := range urls {
		_, _, secure := endpoint(&u)
		if secure && source == nil {
			return nil, errors.Join(fmt.Errorf("--listen-peer-urls has %s, which needs --peer-cert-file and --peer-key-file", &u), p.Close())
		}
		listener, err := listen.Bind(on, u)
		if err != nil {
			return nil, errors.Join(fmt.Errorf("--listen-peer-urls: %w", err), p.Close())
		}
		if secure {
			listener = tls.NewListener(listener, source.Server("http/1.1"))
		}
		p.listeners = append(p.listeners, listener)
	}
	return p, nil
}

type connKey struct{}

// Serve answers with routes until Close. A connection carries one request, and is
// watched for as long as that runs.
func (p *Port) Serve(routes http.Handler, logger *slog.Logger) {
	p.server.SetKeepAlivesEnabled(false)
	p.server.ConnContext = func(ctx context.Context, c net.Conn) context.Context { return context.WithValue(ctx, connKey{}, c) }
	p.server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, routePrefix) && fromBrowser(r) {
			http.Error(w, "this route is for members, and not for browsers", http.StatusForbidden)
			return
		}
		if secured, ok := r.Context().Value(connKey{}).(*tls.Conn); ok {
			defer track(p.source, secured)()
		}
		routes.ServeHTTP(w, r)
	})
	p.server.ReadHeaderTimeout = headerTimeout
	p.server.ErrorLog = slog.NewLogLogger(logger.Handler(), slog.LevelWarn)
	for _, listener := range p.listeners {
		p.serving.Go(func() { _ = p.server.Serve(listener) })
	}
}

// fromBrowser reports whether a request has a header that browsers add and members do
// not. A web page can reach a plain port on the machine or network of whoever views it,
// and under a name that it points there it sends no Origin.
func fromBrowser(r *http.Request) bool {
	return strings.HasPrefix(r.UserAgent(), "Mozilla/") ||
		slices.ContainsFunc([]string{"Origin", "Referer", "Sec-Fetch-Mode", "Accept-Language"}, func(name string) bool { return r.Header[name] != nil })
}

// Close stops listening, and cuts the requests in progress.
func (p *Port) Close() error {
	err := p.server.Close()
	for _, listener := range p.listeners {
		_ = listener.Close() // already closed, if it was served
	}
	p.serving.Wait()
	return err
}
