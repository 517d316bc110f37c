package passthrough

import (
	"context"
	"crypto/tls"
	"math"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/modules/server/internal/cluster/source/sourcetest"
	"github.com/rungkv/rung/modules/server/internal/front/api"
)

const (
	// The member IDs by which an answer shows its side.
	etcdID, ownID = 1, 2
	pipeBytes     = 64 << 10
	snapshotParts = 100
	partBytes     = 32 << 10
)

var transport = api.Transport{MaxRequestBytes: 1 << 10, MaxConcurrentStreams: math.MaxUint32}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, got, want error) {
	t.Helper()
	if status.Code(got) != status.Code(want) || status.Convert(got).Message() != status.Convert(want).Message() {
		t.Fatalf("got %v, want %v", got, want)
	}
}

// operator is a rung.Admin whose Hold runs a function.
type operator struct {
	admin.Service
	hold func(context.Context) error
}

func (o *operator) Hold(ctx context.Context) error { return o.hold(ctx) }

// bench is a switch, its two sides, and a client's connection.
type bench struct {
	*Switch
	t    *testing.T
	keys *sourcetest.Node
	etcd *child
	rung *fake
	own  Own
	// passingAdmin and ownAdmin answer rung.Admin on each side.
	passingAdmin, ownAdmin operator
	drain                  context.CancelFunc
	conn                   *grpc.ClientConn
}

// onBench runs a test with a clock that moves only while everything waits.
func onBench(t *testing.T, test func(*testing.T, *bench)) {
	synctest.Test(t, func(t *testing.T) { test(t, newBench(t)) })
}

func newBench(t *testing.T) *bench {
	keys := sourcetest.NewNode(t)
	b := &bench{
		t: t, keys: keys,
		etcd: &child{fake: &fake{id: etcdID, token: "ofEtcd.7", keys: keys}},
		rung: &fake{id: ownID, token: strings.Repeat("Rung", 20), keys: keys},
	}
	b.etcd.start()
	t.Cleanup(b.etcd.kill)
	calls := &api.Direct{
		Transport: transport, Sent: counter(), Received: counter(),
		Unary: []grpc.UnaryServerInterceptor{b.rung.unary}, Stream: []grpc.StreamServerInterceptor{b.rung.stream},
	}
	b.rung.register(calls)
	admin.Register(calls, &b.ownAdmin)
	b.own = Own{Calls: calls, HTTP: b.rung, Monitoring: http.NotFoundHandler(), Await: b.rung.await, WhilePermitted: b.rung.whilePermitted}

	draining, drain := context.WithCancel(context.Background())
	b.drain = drain
	b.Switch = New(Config{Etcd: b.etcd, Transport: transport, ClientCertAuth: true, Admin: &b.passingAdmin, Draining: draining})
	t.Cleanup(b.Close)
	b.conn = b.connect(nil, nil)
	return b
}

func counter() prometheus.Counter {
	return prometheus.NewCounter(prometheus.CounterOpts{Name: "bytes"})
}

func (b *bench) listen(options ...grpc.ServerOption) grpc.DialOption {
	server, port := b.NewServer(options...), bufconn.Listen(pipeBytes)
	go func() { _ = server.Serve(port) }() // fails when it is stopped
	b.t.Cleanup(server.Stop)
	return grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return port.DialContext(ctx) })
}

// connect makes a server and a connection to it, which is plain if the two have no TLS.
func (b *bench) connect(server, client *tls.Config) *grpc.ClientConn {
	serves, dials := insecure.NewCredentials(), insecure.NewCredentials()
	if server != nil {
		serves, dials = credentials.NewTLS(server), credentials.NewTLS(client)
	}
	conn, err := grpc.NewClient("passthrough:///127.0.0.1", b.listen(grpc.Creds(serves)), grpc.WithTransportCredentials(dials),
		grpc.WithStaticStreamWindowSize(pipeBytes), grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)))
	check(b.t, err)
	b.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// logIn returns etcd's own client, with a password.
func (b *bench) logIn() *clientv3.Client {
	client, err := clientv3.New(clientv3.Config{
		Endpoints: []string{"127.0.0.1:1"}, DialOptions: []grpc.DialOption{b.listen()}, Username: "user", Password: "secret", Logger: zap.NewNop(),
	})
	check(b.t, err)
	b.t.Cleanup(func() { _ = client.Close() })
	return client
}

// sides returns the side whose turn it is, and the other.
func (b *bench) sides() (present, other *fake) {
	if b.turn.Load().own == nil {
		return b.etcd.fake, b.rung
	}
	return b.rung, b.etcd.fake
}

// flip switches to the other side, and returns how long that took.
func (b *bench) flip() time.Duration {
	b.t.Helper()
	began := time.Now()
	var err error
	if present, _ := b.sides(); present == b.rung {
		err = b.ToEtcd(b.t.Context())
	} else {
		err = b.ToOwn(b.t.Context(), b.own)
	}
	if err != nil {
		b.t.Error(err)
	}
	return time.Since(began)
}

// flipCleanly fails unless the switch is immediate, and leaves no call on the old side.
func (b *bench) flipCleanly() {
	b.t.Helper()
	synctest.Wait()
	old, _ := b.sides()
	took := b.flip()
	if synctest.Wait(); took != 0 || old.open.Load() != 0 {
		b.t.Fatalf("the switch took %v, and left %d calls open", took, old.open.Load())
	}
}

// eachWay runs a test for a switch to the own side, and then for the one back.
func eachWay(t *testing.T, test func(t *testing.T, b *bench, from, to *fake)) {
	t.Run("to Rung", func(t *testing.T) {
		onBench(t, func(t *testing.T, b *bench) { test(t, b, b.etcd.fake, b.rung) })
	})
	t.Run("to etcd", func(t *testing.T) {
		onBench(t, func(t *testing.T, b *bench) { b.flip(); test(t, b, b.rung, b.etcd.fake) })
	})
}

// begin runs a call until it has returned or is waiting.
func begin[Result any](call func() Result) <-chan Result {
	done := make(chan Result, 1)
	go func() { done <- call() }()
	synctest.Wait()
	return done
}
