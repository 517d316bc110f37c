package clientport

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"
)

const (
	headerTimeout   = 10 * time.Second
	idleTimeout     = 10 * time.Minute
	maxHeaderBytes  = 64 << 10
	maxHTTP2Streams = 10_000
)

type connKey struct{}

// connOf returns the connection of a request to an [httpSide].
func connOf(r *http.Request) *conn { return r.Context().Value(connKey{}).(*conn) }

// httpSide is the HTTP server and a count of its connections and requests. It counts
// them itself because http.Server.Shutdown drops a request whose header is still
// arriving, forgets a WebSocket, and polls.
type httpSide struct {
	server *http.Server
	intake *handoff
	open   sync.WaitGroup
	// cancel ends the context of every request.
	cancel context.CancelFunc
}

func newHTTPSide(handler http.Handler, addr net.Addr, logger *slog.Logger) *httpSide {
	serving, cancel := context.WithCancel(context.Background())
	side := &httpSide{intake: newHandoff(addr), cancel: cancel}
	side.server = &http.Server{
		ReadHeaderTimeout: headerTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
		ErrorLog:          slog.NewLogLogger(logger.Handler(), slog.LevelWarn),
		BaseContext:       func(net.Listener) context.Context { return serving },
		ConnContext: func(ctx context.Context, c net.Conn) context.Context {
			return context.WithValue(ctx, connKey{}, c)
		},
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			side.open.Add(1)
			defer side.open.Done()
			c := connOf(r)
			if r.TLS = c.tls; c.certified != nil && !c.certified.isHTTP2 && c.certified.leaving.Load() {
				w.Header().Set("Connection", "close")
			}
			handler.ServeHTTP(w, r)
		}),
		ConnState: func(c net.Conn, state http.ConnState) {
			if state == http.StateClosed || state == http.StateHijacked {
				if sorted, ok := c.(*conn); ok && sorted.relay != nil {
					sorted.relay.close()
				}
				side.open.Done()
			}
		},
	}
	return side
}

func newHTTP2Side(handler http.Handler, addr net.Addr, logger *slog.Logger) *httpSide {
	side := newHTTPSide(handler, addr, logger)
	side.server.Protocols = onlyHTTP2()
	side.server.HTTP2 = &http.HTTP2Config{
		MaxConcurrentStreams: maxHTTP2Streams, MaxReceiveBufferPerStream: streamWindow, MaxReceiveBufferPerConnection: 16 * streamWindow,
	}
	return side
}

// goAway ends HTTP/2 connections once their requests are answered, or the server is closed.
func (h *httpSide) goAway() {
	// Shutdown is repeated, because one call misses a connection that the server is just
	// accepting.
	for err := context.DeadlineExceeded; errors.Is(err, context.DeadlineExceeded); {
		round, cancel := context.WithTimeout(context.Background(), acceptPause)
		err = h.server.Shutdown(round)
		cancel()
	}
}

// close cuts off every request.
func (h *httpSide) close() {
	h.cancel()
	_ = h.server.Close()
}

func (h *httpSide) deliver(c *conn) bool {
	h.open.Add(1)
	taken := h.intake.deliver(c)
	if !taken {
		h.open.Done()
	}
	return taken
}
