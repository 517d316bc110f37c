// Package gateway serves etcd's API as JSON over HTTP and WebSocket, by calling a
// grpc.Server through a connection in memory, or its handlers directly.
//
// Neither way carries a TLS identity, so a request is authorised only by its
// token: the gateway lends nobody a certificate's common name, neither the
// caller's nor the member's.
package gateway

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"github.com/prometheus/client_golang/prometheus"
	"go.etcd.io/etcd/api/v3/etcdserverpb/gw"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	"github.com/rungkv/rung/modules/server/internal/base/limit"
)

const (
	prefix     = "/v3/"
	betaPrefix = "/v3beta/"
	pipeSize   = 256 << 10
	// admissionWait is how long a request waits for Admit. Its client, unlike a
	// gRPC balancer, tries no other member until it has an answer.
	admissionWait = time.Second
)

var errStarting = status.Error(codes.Unavailable, "etcdserver: the member is catching up; try another")

// Routes adds to mux the routes of further services, which call conn.
type Routes func(mux *runtime.ServeMux, conn grpc.ClientConnInterface) error

// Options describes a gateway.
type Options struct {
	// MaxRequestBytes is --max-request-bytes. The limit on JSON follows from it.
	MaxRequestBytes int
	// V3Beta serves every route under /v3beta/ too.
	V3Beta bool
	// Routes are added to those of etcdserverpb.
	Routes []Routes
}

// A Gateway translates JSON requests. Its owner must call Close.
type Gateway struct {
	mux          *runtime.ServeMux
	pipe         *bufconn.Listener
	conn         *grpc.ClientConn
	messageLimit int64
	bodies       *limit.Limit
	v3beta       bool
	admitted     chan struct{}
	// closing ends the direct calls, and the WebSockets, which net/http no longer knows of.
	closing context.Context
	hangUp  context.CancelFunc

	mu      sync.Mutex
	server  *grpc.Server
	direct  Direct // may stay nil
	serving sync.WaitGroup
}

// New returns a gateway that answers Unavailable until [Gateway.Admit].
func New(options Options) (*Gateway, error) {
	g := &Gateway{
		pipe: bufconn.Listen(pipeSize),
		// Base64 and field names make JSON larger than the message. The server
		// applies the exact limit.
		messageLimit: 2*int64(options.MaxRequestBytes) + 1<<20,
		bodies:       limit.New("gateway_body_bytes", maxBodyBytes),
		v3beta:       options.V3Beta,
		admitted:     make(chan struct{}),
		mux: runtime.NewServeMux(
			runtime.WithMarshalerOption(runtime.MIMEWildcard, newCodec()),
			runtime.WithErrorHandler(writeError),
			runtime.WithStreamErrorHandler(streamError),
			runtime.WithDisablePathLengthFallback(),
		),
	}
	g.closing, g.hangUp = context.WithCancel(context.Background())
	var err error
	g.conn, err = grpc.NewClient("passthrough:///gateway",
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return g.pipe.DialContext(ctx) }),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		// gRPC would grow the window to 16 MiB, and a stalled stream would fill it.
		grpc.WithStaticStreamWindowSize(pipeSize),
		grpc.WithStaticConnWindowSize(4*pipeSize),
		grpc.WithUnaryInterceptor(g.callDirectly),
		grpc.WithChainStreamInterceptor(endWithContext, g.renewDirectly),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)),
	)
	if err != nil {
		return nil, fmt.Errorf("set up the JSON gateway: %w", err)
	}
	// The mux tries each route in turn, from the last one added, so the busiest come last.
	for _, add := range options.Routes {
		err = errors.Join(err, add(g.mux, g.conn))
	}
	ctx := context.Background() // the stubs do not use it
	err = errors.Join(err,
		gw.RegisterAuthHandler(ctx, g.mux, g.conn),
		gw.RegisterMaintenanceHandler(ctx, g.mux, g.conn),
		gw.RegisterClusterHandler(ctx, g.mux, g.conn),
		gw.RegisterWatchHandler(ctx, g.mux, g.conn),
		gw.RegisterLeaseHandler(ctx, g.mux, g.conn),
		gw.RegisterKVHandler(ctx, g.mux, g.conn),
	)
	if err != nil {
		return nil, fmt.Errorf("add routes to the JSON gateway: %w", errors.Join(err, g.Close()))
	}
	return g, nil
}

// Collectors returns the gateway's metrics, for the caller to register.
func (g *Gateway) Collectors() []prometheus.Collector { return []prometheus.Collector{g.bodies} }

// Register adds the gateway's paths to mux.
func (g *Gateway) Register(mux *http.ServeMux) {
	mux.HandleFunc(prefix, g.serve)
	if g.v3beta {
		mux.HandleFunc(betaPrefix, g.serve)
	}
}

// Admit starts to pass requests to server, which the gateway stops. It must not
// be the client port's server, because HTTP requests in flight still need it
// while that one drains. Unary calls and renewals go to direct, unless that is nil.
// Only the first call counts.
func (g *Gateway) Admit(server *grpc.Server, direct Direct) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.server != nil {
		return
	}
	g.server, g.direct = server, direct
	// The pipe fails only by being closed, so Serve's error says nothing.
	g.serving.Go(func() { _ = server.Serve(g.pipe) })
	close(g.admitted)
}

// Close cancels every call. Drain the client port first.
func (g *Gateway) Close() error {
	g.mu.Lock()
	g.hangUp()
	server := g.server
	g.mu.Unlock()
	err := errors.Join(g.conn.Close(), g.pipe.Close())
	if server != nil {
		server.GracefulStop() // with its one connection gone, it only awaits handlers
	}
	g.serving.Wait()
	return err
}

func (g *Gateway) serve(w http.ResponseWriter, r *http.Request) {
	if wantsWebSocket(r) {
		g.serveWebSocket(w, r)
	} else {
		g.serveCall(w, r)
	}
}

func canonicalPath(path string) string {
	if rest, ok := strings.CutPrefix(path, betaPrefix); ok {
		return prefix + rest
	}
	return path
}

func (g *Gateway) serveCall(w http.ResponseWriter, original *http.Request) {
	ctx, fail := context.WithCancelCause(original.Context())
	defer fail(nil)
	r := original.Clone(ctx)
	r.URL.Path, r.URL.RawPath = canonicalPath(r.URL.Path), ""
	passToken(r.Header)

	body, err := openBody(w, r, g.messageLimit, g.bodies, fail)
	if err == nil {
		defer body.release()
		err = g.awaitAdmission(ctx)
	}
	if err != nil {
		writeError(ctx, g.mux, nil, w, r, err)
		return
	}
	r.Body = body
	g.mux.ServeHTTP(w, r)
}

// passToken turns "Authorization: [Bearer] TOKEN" into the metadata that etcd's
// gRPC clients send.
func passToken(header http.Header) {
	token := header.Get("Authorization")
	if token == "" {
		return
	}
	header.Del("Authorization")
	if scheme, rest, ok := strings.Cut(token, " "); ok && strings.EqualFold(scheme, "Bearer") {
		token = strings.TrimSpace(rest)
	}
	header.Add(runtime.MetadataHeaderPrefix+rpctypes.TokenFieldNameGRPC, token)
}

func (g *Gateway) awaitAdmission(ctx context.Context) error {
	select {
	case <-g.admitted:
		return nil
	default:
	}
	select {
	case <-g.admitted:
		return nil
	case <-ctx.Done():
	case <-time.After(admissionWait):
	}
	return errStarting
}
