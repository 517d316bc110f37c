package clientport

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/test/bufconn"
)

const (
	// streamWindow is what one call can have waiting at each end of a relay.
	streamWindow = 128 << 10
	// admissionWait is how long a relayed call waits for Admit. Its client believes
	// that it is connected, and tries no other member until it has an answer.
	admissionWait = time.Second
)

// A relay passes the gRPC calls on one of net/http's HTTP/2 connections to a
// grpc.Server, through a connection in memory that has the same TLS identity and
// the same life. gRPC's own adapter for net/http has no flow control.
type relay struct {
	client *conn
	intake *handoff
	// open ends when net/http has done with the client.
	open  context.Context
	close context.CancelFunc

	connect func() (*http.ClientConn, error)
}

func newRelay(client *conn, intake *handoff) *relay {
	r := &relay{client: client, intake: intake}
	r.open, r.close = context.WithCancel(context.Background())
	r.connect = sync.OnceValues(func() (*http.ClientConn, error) {
		transport := &http.Transport{
			Protocols: onlyHTTP2(), DisableCompression: true, DialContext: r.dial,
			HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: streamWindow},
		}
		return transport.NewClientConn(context.Background(), "http", "relay:0")
	})
	return r
}

func onlyHTTP2() *http.Protocols {
	protocols := new(http.Protocols)
	protocols.SetUnencryptedHTTP2(true) // the port has done any TLS
	return protocols
}

func (r *relay) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	pipe := bufconn.Listen(streamWindow)
	go func() {
		end, err := pipe.Accept()
		if err != nil {
			return
		}
		served := relayedConn{end, r.client}
		context.AfterFunc(r.open, func() { _ = end.Close() })
		if !r.intake.deliver(newConn(served, r.client.tls)) {
			_ = served.Close()
		}
	}()
	return pipe.DialContext(ctx)
}

// RoundTrip implements http.RoundTripper.
func (r *relay) RoundTrip(request *http.Request) (*http.Response, error) {
	inner, err := r.connect()
	if err != nil {
		return nil, err
	}
	return inner.RoundTrip(request)
}

// relayedConn is gRPC's end of a relay.
type relayedConn struct {
	net.Conn
	client *conn
}

func (c relayedConn) RemoteAddr() net.Addr { return c.client.Conn.RemoteAddr() }

func (c relayedConn) Close() error {
	_ = c.client.Close() // it may have been the first to go
	return c.Conn.Close()
}

// relayGRPC sends gRPC calls through their connection's relay, and other requests to next.
func relayGRPC(next http.Handler, admitted <-chan struct{}) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasPrefix(r.Header.Get("Content-Type"), "application/grpc") {
			next.ServeHTTP(w, r)
			return
		}
		select {
		case <-admitted:
		case <-time.After(admissionWait):
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		proxy := httputil.ReverseProxy{
			Transport: connOf(r).relay,
			Rewrite: func(r *httputil.ProxyRequest) {
				r.Out.URL.Scheme, r.Out.URL.Host = "http", "relay:0"
				// The proxy's wrapper ignores Close, and a stream that the server has ended
				// would get no status until its client sent more.
				r.Out.Body = r.In.Body
			},
			ModifyResponse: statusAsTrailer,
			FlushInterval:  -1,
			// Its errors are those of clients that leave.
			ErrorLog: slog.NewLogLogger(slog.DiscardHandler, slog.LevelDebug),
		}
		proxy.ServeHTTP(w, r)
	})
}

// statusAsTrailer divides a response that gRPC sent as a single frame, since
// net/http will send its headers before it knows that nothing follows.
func statusAsTrailer(response *http.Response) error {
	if response.Header.Get("Grpc-Status") != "" {
		response.Trailer, response.Header = response.Header, http.Header{"Content-Type": response.Header["Content-Type"]}
		response.Trailer.Del("Content-Type")
	}
	return nil
}
