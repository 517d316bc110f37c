package clientport

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/rungkv/rung/modules/core/host"
	"github.com/rungkv/rung/modules/server/internal/base/limit"
	"github.com/rungkv/rung/modules/server/internal/base/listen"
	"github.com/rungkv/rung/modules/server/internal/base/tlsconfig"
)

const (
	defaultHandshakeTimeout = 10 * time.Second
	// maxUnsorted bounds the connections that no server has taken yet.
	maxUnsorted = 16 << 10
	// sortingGrace is how long a drain waits for connections that are still in
	// their handshake, since an HTTP request may be right behind it.
	sortingGrace = 250 * time.Millisecond
	acceptPause  = 50 * time.Millisecond
)

// Options describes a port.
type Options struct {
	// URLs serve gRPC, and HTTP too unless there are HTTPURLs.
	URLs []url.URL
	// HTTPURLs serve only HTTP.
	HTTPURLs []url.URL
	// Sockets are used for the URLs that they listen on.
	Sockets listen.Inherited
	// Host listens on the others.
	Host host.Host
	// TLS is needed for https and unixs URLs.
	TLS     *tlsconfig.Source
	Handler http.Handler
	Logger  *slog.Logger
	// Connections, if not nil, bounds the open connections.
	Connections *limit.Limit
	// HandshakeTimeout bounds the time from accepting a connection to knowing
	// its protocol. Zero means ten seconds.
	HandshakeTimeout time.Duration
}

// A Port is a set of listeners. Its owner must call Drain.
type Port struct {
	logger                  *slog.Logger
	handshakeTimeout        time.Duration
	endpoints               []*endpoint
	http, http2             *httpSide
	grpcIntake, relayIntake *handoff
	admitted                chan struct{}

	accepting, sorting, serving sync.WaitGroup
	unsorted                    chan struct{}   // one token for each sorting goroutine
	sortingAllowed              context.Context // ends when a drain gives up on handshakes
	stopSorting                 context.CancelFunc

	mu sync.Mutex
	// grpc serves direct connections. relayed serves relayed calls, and is a separate server
	// because it has to outlast the HTTP/2 connections.
	grpc, relayed *grpc.Server
	draining      bool
}

// Listen binds every URL, or none, and starts to serve HTTP.
func Listen(options Options) (*Port, error) {
	endpoints, err := bindAll(options)
	if err != nil {
		return nil, err
	}
	addr := endpoints[0].Addr()
	p := &Port{
		logger:           options.Logger,
		handshakeTimeout: cmp.Or(options.HandshakeTimeout, defaultHandshakeTimeout),
		endpoints:        endpoints,
		http:             newHTTPSide(options.Handler, addr, options.Logger),
		grpcIntake:       newHandoff(addr),
		relayIntake:      newHandoff(addr),
		admitted:         make(chan struct{}),
		unsorted:         make(chan struct{}, maxUnsorted),
	}
	p.sortingAllowed, p.stopSorting = context.WithCancel(context.Background())
	p.http2 = newHTTP2Side(relayGRPC(options.Handler, p.admitted), addr, options.Logger)
	// A handoff fails only by being closed, so Serve's error says nothing.
	p.serving.Go(func() { _ = p.http.server.Serve(p.http.intake) })
	p.serving.Go(func() { _ = p.http2.server.Serve(p.http2.intake) })
	for _, e := range endpoints {
		if options.Connections != nil {
			e.Listener = limitedListener{e.Listener, options.Connections}
		}
		p.accepting.Go(func() { p.accept(e) })
	}
	return p, nil
}

// Admit starts to serve the gRPC connections that are waiting, and all later ones.
// The servers must have the option [Credentials], and the port stops them. Only the
// first call counts, and none after Drain has begun.
func (p *Port) Admit(newServer func() *grpc.Server) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.grpc != nil || p.draining {
		return
	}
	p.grpc, p.relayed = newServer(), newServer()
	p.serving.Go(func() { _ = p.grpc.Serve(p.grpcIntake) })
	p.serving.Go(func() { _ = p.relayed.Serve(p.relayIntake) })
	close(p.admitted)
}

func (p *Port) accept(e *endpoint) {
	for {
		raw, err := e.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			p.logger.Warn("cannot accept a client connection", "address", e.Addr(), "error", err)
			time.Sleep(acceptPause)
			continue
		}
		select {
		case p.unsorted <- struct{}{}:
			p.sorting.Go(func() {
				defer func() { <-p.unsorted }()
				if !p.sort(raw, e) {
					_ = raw.Close()
				}
			})
		default:
			_ = raw.Close()
		}
	}
}

// sort gives raw to the server for its protocol, and reports whether it did.
func (p *Port) sort(raw net.Conn, e *endpoint) (delivered bool) {
	keep := context.AfterFunc(p.sortingAllowed, func() { _ = raw.Close() })
	c, isHTTP2, err := p.handshake(raw, e)
	if !keep() {
		return false
	}
	if err == nil && c.certify(raw, e.tls, isHTTP2) {
		defer func() {
			if !delivered {
				c.certified.forget()
			}
		}()
	}
	switch {
	case errors.Is(err, io.EOF): // a TCP health check
	case err != nil:
		p.logger.Warn("rejected a client connection", "remote", raw.RemoteAddr(), "error", err)
	case isHTTP2 && e.servesGRPC:
		if c.offeredHTTP1 && e.servesHTTP {
			c.relay = newRelay(c, p.relayIntake)
			return p.http2.deliver(c)
		}
		return p.grpcIntake.deliver(c)
	case !isHTTP2 && e.servesHTTP:
		return p.http.deliver(c)
	case isHTTP2:
		p.logger.Warn("rejected HTTP/2 on an address that serves only HTTP/1.1", "remote", raw.RemoteAddr(), "address", e.Addr())
	default:
		p.logger.Warn("rejected HTTP on an address that serves only gRPC; use one of --listen-client-http-urls", "remote", raw.RemoteAddr(), "address", e.Addr())
	}
	return false
}

func (p *Port) handshake(raw net.Conn, e *endpoint) (c *conn, isHTTP2 bool, err error) {
	if err := raw.SetDeadline(time.Now().Add(p.handshakeTimeout)); err != nil {
		return nil, false, err
	}
	c = newConn(raw, nil)
	wantsTLS, err := e.wantsTLS(c)
	if err != nil {
		return nil, false, err
	}
	if wantsTLS {
		secure := tls.Server(&replayed{Conn: raw, unread: c.unread}, e.serverConfig(c))
		if err := secure.HandshakeContext(p.sortingAllowed); err != nil {
			return nil, false, err
		}
		c.Conn, c.unread, c.tls = secure, nil, new(secure.ConnectionState())
	}
	if isHTTP2, err = c.sniff(); err != nil {
		return nil, false, err
	}
	return c, isHTTP2, raw.SetDeadline(time.Time{})
}

// Drain stops listening, sends GOAWAY, and waits for the calls and HTTP requests
// in flight. Streams that never end by themselves, such as watches, are the
// caller's to end, right after starting the drain. When ctx ends, Drain cuts off
// whatever is left, waits for the cancelled handlers and returns ctx's error.
func (p *Port) Drain(ctx context.Context) error {
	p.mu.Lock()
	p.draining = true
	server, relayed := p.grpc, p.relayed
	p.mu.Unlock()

	for _, e := range p.endpoints {
		_ = e.Close()
	}
	_ = p.grpcIntake.Close()
	p.http.server.SetKeepAlivesEnabled(false)

	cut := make(chan struct{})
	finishedInTime := context.AfterFunc(ctx, func() {
		defer close(cut)
		p.stopSorting()
		p.http.close()
		p.http2.close()
		if server != nil {
			server.Stop()
			relayed.Stop()
		}
	})
	var stopping sync.WaitGroup
	if server != nil {
		stopping.Go(server.GracefulStop)
	}
	stopping.Go(func() {
		p.http2.goAway()
		if relayed != nil {
			relayed.GracefulStop()
		}
	})
	p.drainHTTP()
	stopping.Wait()
	p.serving.Wait()
	if finishedInTime() {
		return nil
	}
	<-cut
	return fmt.Errorf("cut off the requests that outlasted the drain: %w", ctx.Err())
}

func (p *Port) drainHTTP() {
	p.accepting.Wait()
	grace := time.AfterFunc(sortingGrace, p.stopSorting)
	p.sorting.Wait()
	grace.Stop()
	p.stopSorting()
	_ = p.http.intake.Close()
	p.http.open.Wait()
}
