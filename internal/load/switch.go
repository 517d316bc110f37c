package load

import (
	"context"
	"net"
	"slices"
	"strings"
	"sync"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
)

// Switch moves a running load from some addresses to others, as an operator does
// with one client after another. The zero value is ready to use.
type Switch struct {
	// Dial makes the load's connections. If it is nil, the machine's own network does.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)

	// calls is read-locked by each request until its answer.
	calls sync.RWMutex

	mu   sync.Mutex
	open map[net.Conn]string
}

// Configure returns the client settings for a load that is to be moved.
func (s *Switch) Configure(config clientv3.Config) clientv3.Config {
	config.DialOptions = append(slices.Clip(config.DialOptions), grpc.WithContextDialer(s.dial), grpc.WithChainUnaryInterceptor(
		func(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
			s.calls.RLock()
			defer s.calls.RUnlock()
			return invoke(ctx, method, request, reply, conn, options...)
		}))
	return config
}

func (s *Switch) dial(ctx context.Context, address string) (net.Conn, error) {
	dial := s.Dial
	if dial == nil {
		dial = new(net.Dialer).DialContext
	}
	conn, err := dial(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open == nil {
		s.open = map[net.Conn]string{}
	}
	s.open[conn] = address
	return conn, nil
}

// To gives the load new endpoints. It lets the requests to the others finish, and
// then closes their connections, which etcd's client would keep for its watches
// and keep-alives. The client resumes those by itself.
func (s *Switch) To(ctx context.Context, l *Load, endpoints ...string) error {
	// In gRPC's client, a call that has picked a connection just as that is dropped
	// waits until it closes, and a watch keeps it open.
	s.calls.Lock()
	l.SetEndpoints(endpoints...)
	s.calls.Unlock()
	// gRPC takes up the endpoints in the background.
	if err := l.AwaitWrites(ctx, l.config.Writers); err != nil {
		return err
	}
	s.calls.Lock()
	defer s.calls.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	for conn, address := range s.open {
		if !slices.ContainsFunc(endpoints, func(url string) bool { return strings.HasSuffix(url, "//"+address) }) {
			_ = conn.Close() // gRPC may have closed it first
			delete(s.open, conn)
		}
	}
	return nil
}
