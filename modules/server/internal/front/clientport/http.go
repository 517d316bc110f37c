package clientport

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"
)

const (
	headerTimeout  = 10 * time.Second
	idleTimeout    = 10 * time.Minute
	maxHeaderBytes = 64 << 10
)

type tlsStateKey struct{}

// httpSide is the HTTP server and a count of its connections. It counts them
// itself because http.Server.Shutdown drops a request whose header is still
// arriving, and polls.
type httpSide struct {
	server *http.Server
	intake *handoff
	open   sync.WaitGroup
}

func newHTTPSide(handler http.Handler, addr net.Addr, logger *slog.Logger) *httpSide {
	side := &httpSide{intake: newHandoff(addr)}
	side.server = &http.Server{
		ReadHeaderTimeout: headerTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
		ErrorLog:          slog.NewLogLogger(logger.Handler(), slog.LevelWarn),
		ConnContext: func(ctx context.Context, c net.Conn) context.Context {
			if sorted, ok := c.(*conn); ok && sorted.tls != nil {
				return context.WithValue(ctx, tlsStateKey{}, sorted.tls)
			}
			return ctx
		},
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			r.TLS, _ = r.Context().Value(tlsStateKey{}).(*tls.ConnectionState)
			handler.ServeHTTP(w, r)
		}),
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateClosed || state == http.StateHijacked {
				side.open.Done()
			}
		},
	}
	return side
}

func (h *httpSide) deliver(c *conn) bool {
	h.open.Add(1)
	taken := h.intake.deliver(c)
	if !taken {
		h.open.Done()
	}
	return taken
}
