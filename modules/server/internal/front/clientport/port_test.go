package clientport

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"

	"github.com/rungkv/rung/modules/core/host"
	"github.com/rungkv/rung/modules/server/internal/base/listen"
	"github.com/rungkv/rung/modules/server/internal/base/tlsconfig"
	"github.com/rungkv/rung/modules/server/internal/base/tlsconfig/tlstest"
)

var (
	quiet    = slog.New(slog.DiscardHandler)
	plainURL = url.URL{Scheme: "http", Host: "127.0.0.1:0"}
	tlsURL   = url.URL{Scheme: "https", Host: "127.0.0.1:0"}
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// addrs returns the bound addresses: those of URLs, then those of HTTPURLs.
func addrs(p *Port) (bound []net.Addr) {
	for _, e := range p.endpoints {
		bound = append(bound, e.Addr())
	}
	return bound
}

type kv struct {
	pb.UnimplementedKVServer
	onPut func(context.Context)
}

func (s kv) Put(ctx context.Context, _ *pb.PutRequest) (*pb.PutResponse, error) {
	s.onPut(ctx)
	return &pb.PutResponse{}, nil
}

// briefWatch ends a stream while the client's half is open.
type briefWatch struct{ pb.UnimplementedWatchServer }

func (briefWatch) Watch(stream pb.Watch_WatchServer) error { return stream.Send(&pb.WatchResponse{}) }

func admit(port *Port, onPut func(context.Context)) {
	port.Admit(func() *grpc.Server {
		server := grpc.NewServer(Credentials())
		pb.RegisterKVServer(server, kv{onPut: onPut})
		pb.RegisterWatchServer(server, briefWatch{})
		return server
	})
}

func openPort(t *testing.T, options Options) *Port {
	options.Logger = quiet
	if options.Handler == nil {
		options.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			_, _ = fmt.Fprintf(w, "%s tls=%t %s", r.Proto, r.TLS != nil, body)
		})
	}
	port := must(Listen(options))
	t.Cleanup(func() { _ = port.Drain(t.Context()) })
	return port
}

func dial(t *testing.T, target string, config *tls.Config, options ...grpc.DialOption) *grpc.ClientConn {
	security := insecure.NewCredentials()
	if config != nil {
		security = credentials.NewTLS(config)
	}
	conn := must(grpc.NewClient(target, append(options, grpc.WithTransportCredentials(security))...))
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func put(ctx context.Context, conn *grpc.ClientConn, options ...grpc.CallOption) error {
	_, err := pb.NewKVClient(conn).Put(ctx, &pb.PutRequest{}, options...)
	return err
}

// get offers both h2 and http/1.1, as curl and Go's default client do.
func get(addr net.Addr, config *tls.Config) (string, error) {
	transport := &http.Transport{
		ForceAttemptHTTP2: true, DisableKeepAlives: true, TLSClientConfig: config,
		DialContext: func(context.Context, string, string) (net.Conn, error) {
			return net.Dial(addr.Network(), addr.String())
		},
	}
	scheme := "http"
	if config != nil {
		scheme = "https"
	}
	response, err := (&http.Client{Transport: transport}).Get(scheme + "://127.0.0.1/")
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	return strings.TrimSpace(string(body)), err
}

func mutualTLS(t *testing.T) (server *tlsconfig.Source, client *tls.Config) {
	ca := tlstest.NewAuthority(t)
	identity := ca.Issue("server", "127.0.0.1")
	settings := tlsconfig.Settings{CertFile: identity.CertFile, KeyFile: identity.KeyFile, TrustedCAFile: ca.CertFile}
	return must(tlsconfig.ForClients(settings, nil, quiet)), ca.ClientConfig(ca.Issue("alice"))
}

func TestBothProtocolsOnEveryScheme(t *testing.T) {
	source, client := mutualTLS(t)
	t.Chdir(t.TempDir())
	port := openPort(t, Options{TLS: source, URLs: []url.URL{plainURL, tlsURL, {Scheme: "unix", Host: "a:0"}, {Scheme: "unixs", Host: "b:0"}}})
	callers := make(chan string, 1)
	admit(port, func(ctx context.Context) {
		caller, _ := peer.FromContext(ctx)
		if info, ok := caller.AuthInfo.(credentials.TLSInfo); ok {
			callers <- info.State.VerifiedChains[0][0].Subject.CommonName
		} else {
			callers <- ""
		}
	})
	for i, addr := range addrs(port) {
		configs, wantCaller := []*tls.Config{nil}, ""
		if i%2 == 1 {
			wantCaller, configs = "alice", nil
			// grpc-go and Java; the C core; and a Go config shared with net/http.
			for _, offered := range [][]string{{"h2"}, {"grpc-exp", "h2"}, {"h2", "http/1.1"}} {
				configs = append(configs, client.Clone())
				configs[len(configs)-1].NextProtos = offered
			}
		}
		target := addr.String()
		if addr.Network() == "unix" {
			target = "unix://" + must(filepath.Abs(target))
		}
		for _, config := range configs {
			if err := put(t.Context(), dial(t, target, config)); err != nil {
				t.Fatalf("gRPC on %s: %v", addr, err)
			}
			if caller := <-callers; caller != wantCaller {
				t.Errorf("gRPC on %s sees the caller %q, want %q", addr, caller, wantCaller)
			}
			stream := must(pb.NewWatchClient(dial(t, target, config)).Watch(t.Context()))
			must(stream.Recv())
			if _, err := stream.Recv(); !errors.Is(err, io.EOF) {
				t.Errorf("a stream on %s ended with %v", addr, err)
			}
		}
		if got, err := get(addr, configs[0].Clone()); got != []string{"HTTP/1.1 tls=false", "HTTP/2.0 tls=true"}[i%2] {
			t.Errorf("HTTP on %s: %q, %v", addr, got, err)
		}
	}
	client.GetClientCertificate = nil
	if got, err := get(addrs(port)[1], client); err == nil {
		t.Errorf("a client without a certificate got %q", got)
	}
}

func TestHTTPURLsSplitTheProtocols(t *testing.T) {
	port := openPort(t, Options{URLs: []url.URL{plainURL}, HTTPURLs: []url.URL{plainURL}})
	admit(port, func(context.Context) {})
	for i, addr := range addrs(port) {
		_, httpErr := get(addr, nil)
		grpcErr := put(t.Context(), dial(t, addr.String(), nil))
		if (grpcErr == nil) != (i == 0) || (httpErr == nil) != (i == 1) {
			t.Errorf("address %d: gRPC %v, HTTP %v", i, grpcErr, httpErr)
		}
	}
}

func TestGRPCWaitsForAdmissionAndHTTPDoesNot(t *testing.T) {
	port := openPort(t, Options{URLs: []url.URL{plainURL}})
	conn := dial(t, addrs(port)[0].String(), nil)
	answered := make(chan error, 1)
	go func() { answered <- put(t.Context(), conn) }()
	eventually(t, "the connection is held", func() bool { return len(port.unsorted) == 1 })
	must(get(addrs(port)[0], nil))
	if state := conn.GetState(); state != connectivity.Connecting {
		t.Fatalf("before admission the client is %s", state)
	}
	admit(port, func(context.Context) {})
	if err := <-answered; err != nil { // it would fail fast had the connection been dropped
		t.Fatal(err)
	}
}

func TestStalledHandshakes(t *testing.T) {
	source, _ := mutualTLS(t)
	stall := func(port *Port) (conns []net.Conn) {
		for i, opening := range []string{"", "\x16\x03", "PRI", "", http2Preface} {
			conn := must(net.Dial("tcp", addrs(port)[i%2].String()))
			t.Cleanup(func() { _ = conn.Close() })
			must(io.WriteString(conn, opening))
			conns = append(conns, conn)
		}
		return conns
	}
	expectClosed := func(conns []net.Conn) {
		for i, conn := range conns {
			if answer, _ := io.ReadAll(conn); len(answer) > 0 {
				t.Errorf("stalled connection %d was answered with %q", i, answer)
			}
		}
	}
	options := Options{TLS: source, URLs: []url.URL{plainURL, tlsURL}, HandshakeTimeout: 20 * time.Millisecond}
	expectClosed(stall(openPort(t, options)))

	options.HandshakeTimeout = time.Hour
	port := openPort(t, options)
	admit(port, func(context.Context) {})
	conns := stall(port)
	must(get(addrs(port)[0], nil))
	if err := port.Drain(t.Context()); err != nil {
		t.Fatal(err)
	}
	expectClosed(conns)
}

func refusesConnections(port *Port) func() bool {
	return func() bool {
		conn, err := net.Dial("tcp", addrs(port)[0].String())
		if err == nil {
			_ = conn.Close()
		}
		return err != nil
	}
}

func TestDrainFinishesRequestsInFlight(t *testing.T) {
	port := openPort(t, Options{URLs: []url.URL{plainURL}})
	entered, release := make(chan struct{}), make(chan struct{})
	admit(port, func(context.Context) { close(entered); <-release })
	conn := dial(t, addrs(port)[0].String(), nil)
	results := make(chan error, 2)
	go func() { results <- put(t.Context(), conn) }()
	<-entered
	slow := must(net.Dial("tcp", addrs(port)[0].String()))
	defer func() { _ = slow.Close() }()
	must(io.WriteString(slow, "POST / HTTP/1.1\r\nHost: x\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n"))
	replies := bufio.NewReader(slow)
	_ = must(http.ReadResponse(replies, nil)).Body.Close()

	go func() { results <- port.Drain(t.Context()) }()
	eventually(t, "the port is closed", refusesConnections(port))
	eventually(t, "GOAWAY arrives", func() bool { return conn.GetState() != connectivity.Ready })
	close(release)
	must(io.WriteString(slow, "late"))
	if reply := must(io.ReadAll(replies)); !strings.HasSuffix(string(reply), "late") {
		t.Errorf("the HTTP request in flight got %q", reply)
	}
	if err := errors.Join(<-results, <-results); err != nil {
		t.Fatal(err)
	}
}

func TestDrainCutsOffAtItsDeadline(t *testing.T) {
	port := openPort(t, Options{URLs: []url.URL{plainURL}})
	ctx, expire := context.WithCancel(t.Context())
	entered := make(chan struct{})
	admit(port, func(call context.Context) { close(entered); <-call.Done() })
	conn := dial(t, addrs(port)[0].String(), nil)
	called, drained := make(chan error, 1), make(chan error, 1)
	go func() { called <- put(t.Context(), conn) }()
	<-entered
	go func() { drained <- port.Drain(ctx) }()
	eventually(t, "the port is closed", refusesConnections(port))
	expire()
	if drainErr, callErr := <-drained, <-called; !errors.Is(drainErr, context.Canceled) || callErr == nil {
		t.Fatalf("the drain returned %v and the call %v", drainErr, callErr)
	}
}

func TestDrainAwaitsAWebSocketUntilItsDeadline(t *testing.T) {
	hijacked := make(chan struct{})
	port := openPort(t, Options{URLs: []url.URL{plainURL}, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		socket, _, _ := w.(http.Hijacker).Hijack()
		close(hijacked)
		<-r.Context().Done()
		_ = socket.Close()
	})})
	client := must(net.Dial("tcp", addrs(port)[0].String()))
	defer func() { _ = client.Close() }()
	must(io.WriteString(client, "GET / HTTP/1.1\r\nHost: x\r\n\r\n"))
	<-hijacked
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if err := port.Drain(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("the drain returned %v", err)
	}
}

// The client is set up as etcd's is for writes: round robin, waiting for a ready
// connection, with no retries. Each round's member stops after a different number
// of calls; after none, its handshake is usually still under way.
func TestDrainFailsNoCall(t *testing.T) {
	source, client := mutualTLS(t)
	for round := range 40 {
		options, config := Options{URLs: []url.URL{plainURL}}, (*tls.Config)(nil)
		if round%2 == 1 {
			options, config = Options{URLs: []url.URL{tlsURL}, TLS: source}, client
		}
		var byStaying, byLeaving, answered atomic.Int64
		staying, leaving := openPort(t, options), openPort(t, options)
		admit(staying, func(context.Context) { byStaying.Add(1) })
		admit(leaving, func(context.Context) { byLeaving.Add(1) })
		endpoints := manual.NewBuilderWithScheme("members")
		endpoints.InitialState(resolver.State{Addresses: []resolver.Address{{Addr: addrs(staying)[0].String()}, {Addr: addrs(leaving)[0].String()}}})
		conn := dial(t, "members:///", config, grpc.WithResolvers(endpoints), grpc.WithDefaultServiceConfig(`{"loadBalancingPolicy":"round_robin"}`))

		var stop atomic.Bool
		var writers sync.WaitGroup
		for range 8 {
			writers.Go(func() {
				for !stop.Load() {
					if err := put(t.Context(), conn, grpc.WaitForReady(true)); err != nil {
						t.Errorf("round %d: %v", round, err)
						return
					}
					answered.Add(1)
				}
			})
		}
		eventually(t, "calls arrive", func() bool { return t.Failed() || byLeaving.Load() >= int64(round/10*10) })
		time.Sleep(time.Duration(round%10) * 100 * time.Microsecond)
		if err := leaving.Drain(t.Context()); err != nil {
			t.Error(err)
		}
		stop.Store(true)
		writers.Wait()
		if handled := byStaying.Load() + byLeaving.Load(); handled != answered.Load() {
			t.Fatalf("round %d: %d calls were handled and %d answered", round, handled, answered.Load())
		}
	}
}

func TestBindingFailures(t *testing.T) {
	if _, err := Listen(Options{URLs: []url.URL{tlsURL}}); err == nil || !strings.Contains(err.Error(), "--cert-file") {
		t.Errorf("https without a certificate: %v", err)
	}
	t.Chdir(t.TempDir())
	socket := url.URL{Scheme: "unix", Host: "socket"}
	first := must(listen.Bind(host.Host{}, socket))
	if _, err := listen.Bind(host.Host{}, socket); err == nil {
		t.Fatal("a live socket was replaced")
	}
	first.(*net.UnixListener).SetUnlinkOnClose(false)
	_ = first.Close()
	_ = must(listen.Bind(host.Host{}, socket)).Close()

	if err := os.WriteFile("socket", []byte("data"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := listen.Bind(host.Host{}, socket); err == nil || string(must(os.ReadFile("socket"))) != "data" {
		t.Fatal("an ordinary file was replaced")
	}
}
