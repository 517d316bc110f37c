package passthrough

import (
	"context"
	"math"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/server/internal/base/wake"
)

const (
	// maxConnections bounds the common names that have calls at one time.
	maxConnections = 8192
	// idleTimeout is how long a connection with no call keeps its socket.
	idleTimeout = 5 * time.Minute

	// etcdWait is how long a call waits for an etcd that is down. Its client believes that it
	// is connected, and tries no other member until it has an answer.
	etcdWait    = time.Second
	redialPause = 20 * time.Millisecond
	// connectTimeout leaves room for an etcd that is busy, or listens but does not serve yet.
	connectTimeout = 20 * time.Second

	// streamWindow is what etcd can send to a client that does not read.
	streamWindow     = 256 << 10
	connectionWindow = 16 << 20
)

const etcdDown = "rung: this member's etcd is not running, or is still starting; try another member, and see `rungctl status`"

var errEtcdDown = status.Error(codes.Unavailable, etcdDown)

// connections holds one connection to etcd for each common name.
type connections struct {
	etcd Etcd
	max  int
	// redialing is held by the one connection that keeps trying while etcd is down.
	redialing chan struct{}

	mu     sync.Mutex
	byName map[string]*connection // nil once closed
	takes  uint64
}

type connection struct {
	*grpc.ClientConn
	calls atomic.Int64
	// lastTake orders the connections by their latest use.
	lastTake uint64
}

func (c *connection) release() { c.calls.Add(-1) }

func newConnections(etcd Etcd, limit int) *connections {
	return &connections{etcd: etcd, max: limit, redialing: make(chan struct{}, 1), byName: map[string]*connection{}}
}

// take returns a connection that is ready, which the caller must release.
func (c *connections) take(ctx context.Context, name string) (*connection, error) {
	conn, err := c.find(name)
	if err != nil || conn.GetState() == connectivity.Ready {
		return conn, err
	}
	waiting, cancel := context.WithTimeout(ctx, etcdWait)
	defer cancel()
	for state := conn.GetState(); state != connectivity.Ready; state = conn.GetState() {
		if conn.Connect(); !conn.WaitForStateChange(waiting, state) {
			conn.release()
			if ctx.Err() != nil {
				return nil, status.FromContextError(ctx.Err()).Err()
			}
			return nil, errEtcdDown
		}
	}
	return conn, nil
}

func (c *connections) find(name string) (*connection, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	conn := c.byName[name]
	if conn == nil {
		if c.byName == nil {
			return nil, rpctypes.ErrGRPCStopped
		}
		if len(c.byName) >= c.max && !c.dropIdlest() {
			return nil, rpctypes.ErrGRPCRequestTooManyRequests
		}
		client, err := c.newClient(name)
		if err != nil {
			return nil, status.Errorf(codes.Internal, "rung: set up a connection to etcd: %v", err)
		}
		conn = &connection{ClientConn: client}
		c.byName[name] = conn
	}
	c.takes++
	conn.lastTake = c.takes
	conn.calls.Add(1)
	return conn, nil
}

// dropIdlest closes the connection that has gone longest without a call, unless all have one.
func (c *connections) dropIdlest() bool {
	var idlest *connection
	var itsName string
	for name, conn := range c.byName {
		if conn.calls.Load() == 0 && (idlest == nil || conn.lastTake < idlest.lastTake) {
			idlest, itsName = conn, name
		}
	}
	if idlest == nil {
		return false
	}
	delete(c.byName, itsName)
	_ = idlest.Close() // fails only the second time
	return true
}

func (c *connections) newClient(name string) (*grpc.ClientConn, error) {
	return grpc.NewClient("passthrough:///etcd",
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return c.dial(ctx, name) }),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff: backoff.Config{BaseDelay: redialPause, Multiplier: 1, MaxDelay: redialPause}, MinConnectTimeout: connectTimeout,
		}),
		grpc.WithIdleTimeout(idleTimeout),
		grpc.WithDisableRetry(),
		grpc.WithStaticStreamWindowSize(streamWindow),
		grpc.WithStaticConnWindowSize(connectionWindow),
		grpc.WithDefaultCallOptions(grpc.ForceCodecV2(codec), grpc.MaxCallRecvMsgSize(math.MaxInt32)),
	)
}

// dial queues the connections that etcd has refused, so that thousands do not all poll it.
func (c *connections) dial(ctx context.Context, name string) (net.Conn, error) {
	if conn, err := c.etcd.DialAs(ctx, name); err == nil {
		return conn, nil
	}
	select {
	case c.redialing <- struct{}{}:
		defer func() { <-c.redialing }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	conn, err := c.etcd.DialAs(ctx, name)
	if err != nil {
		_ = wake.Sleep(ctx, redialPause) // the dial has failed either way
	}
	return conn, err
}

func (c *connections) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, conn := range c.byName {
		_ = conn.Close() // fails only the second time
	}
	c.byName = nil
}
