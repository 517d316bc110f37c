package passthrough

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/test/bufconn"

	"github.com/rungkv/rung/modules/server/internal/cluster/source/sourcetest"
	"github.com/rungkv/rung/modules/server/internal/front/authservice"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// fake is one side. Both have the same keys, and each accepts only its own token.
type fake struct {
	pb.UnimplementedKVServer
	pb.UnimplementedWatchServer
	pb.UnimplementedLeaseServer
	pb.UnimplementedAuthServer
	pb.UnimplementedMaintenanceServer

	id    uint64
	token string
	keys  *sourcetest.Node
	// open counts the calls in progress, and sent the parts of snapshots.
	open, sent atomic.Int64
	// before runs ahead of each unary call and renewal, and may fail it.
	before atomic.Pointer[func(ctx context.Context, method string) error]
}

func (f *fake) onCall(hook func(ctx context.Context, method string) error) { f.before.Store(&hook) }

// hold keeps the calls of a method waiting.
func (f *fake) hold(held string) (release func()) {
	released := make(chan struct{})
	f.onCall(func(ctx context.Context, method string) error {
		if method != held {
			return nil
		}
		select {
		case <-released:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	return func() { close(released) }
}

func (f *fake) checkToken(ctx context.Context) error {
	if token, found := authservice.TokenOf(ctx); found && token != f.token {
		return rpctypes.ErrGRPCInvalidAuthToken
	}
	return nil
}

func (f *fake) admit(ctx context.Context, method string) error {
	if hook := f.before.Load(); hook != nil {
		if err := (*hook)(ctx, method); err != nil {
			return err
		}
	}
	if method == pb.Auth_Authenticate_FullMethodName {
		return nil
	}
	return f.checkToken(ctx)
}

func (f *fake) unary(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	f.open.Add(1)
	defer f.open.Add(-1)
	if err := f.admit(ctx, info.FullMethod); err != nil {
		return nil, err
	}
	return handler(ctx, request)
}

func (f *fake) stream(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	f.open.Add(1)
	defer f.open.Add(-1)
	return handler(service, stream)
}

func (f *fake) register(server grpc.ServiceRegistrar) {
	pb.RegisterKVServer(server, f)
	pb.RegisterWatchServer(server, f)
	pb.RegisterLeaseServer(server, f)
	pb.RegisterAuthServer(server, f)
	pb.RegisterMaintenanceServer(server, f)
	healthpb.RegisterHealthServer(server, health.NewServer())
}

func (f *fake) header() *pb.ResponseHeader {
	return &pb.ResponseHeader{MemberId: f.id, Revision: f.keys.Keys.Revision()}
}

func (f *fake) Range(ctx context.Context, r *pb.RangeRequest) (*pb.RangeResponse, error) {
	response, err := f.keys.Keys.Range(ctx, r)
	if err == nil {
		response.Header.MemberId = f.id
	}
	return response, err
}

func (f *fake) Put(ctx context.Context, r *pb.PutRequest) (*pb.PutResponse, error) {
	_, err := f.keys.Propose(ctx, sourcetest.Command(r))
	return &pb.PutResponse{Header: f.header()}, err
}

func (f *fake) Txn(ctx context.Context, r *pb.TxnRequest) (*pb.TxnResponse, error) {
	response, err := f.keys.Propose(ctx, sourcetest.Command(r))
	txn, _ := response.(*pb.TxnResponse)
	return txn, err
}

func (f *fake) Authenticate(context.Context, *pb.AuthenticateRequest) (*pb.AuthenticateResponse, error) {
	return &pb.AuthenticateResponse{Token: f.token}, nil
}

func (f *fake) Status(context.Context, *pb.StatusRequest) (*pb.StatusResponse, error) {
	return &pb.StatusResponse{Header: f.header()}, nil
}

func (f *fake) Snapshot(_ *pb.SnapshotRequest, stream pb.Maintenance_SnapshotServer) error {
	for range snapshotParts {
		if err := stream.Send(&pb.SnapshotResponse{Header: f.header(), Blob: make([]byte, partBytes)}); err != nil {
			return err
		}
		f.sent.Add(1)
	}
	return nil
}

// inBackground ends a stream's handler with the stream's context, as both sides do.
func inBackground(ctx context.Context, serve func() error) error {
	served := make(chan error, 1)
	go func() { served <- serve() }()
	select {
	case err := <-served:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (f *fake) LeaseKeepAlive(stream pb.Lease_LeaseKeepAliveServer) error {
	return inBackground(stream.Context(), func() error {
		for {
			r, err := stream.Recv()
			if errors.Is(err, io.EOF) {
				return nil
			}
			if err == nil {
				err = f.admit(stream.Context(), pb.Lease_LeaseKeepAlive_FullMethodName)
			}
			if err == nil {
				err = stream.Send(&pb.LeaseKeepAliveResponse{Header: f.header(), ID: r.ID, TTL: 3})
			}
			if err != nil {
				return err
			}
		}
	})
}

// Watch serves one watcher.
func (f *fake) Watch(stream pb.Watch_WatchServer) error {
	ctx := stream.Context()
	var sending sync.Mutex
	send := func(response *pb.WatchResponse) {
		sending.Lock()
		defer sending.Unlock()
		response.Header = f.header()
		_ = stream.Send(response) // the stream then ends
	}
	follow := func(r *pb.WatchCreateRequest, from int64) {
		for {
			events, err := f.await(ctx, r.Key, r.RangeEnd, from)
			if err != nil {
				return
			}
			send(&pb.WatchResponse{Events: events})
			from = events[len(events)-1].Kv.ModRevision + 1
		}
	}
	return inBackground(ctx, func() error {
		for watching := false; ; {
			r, err := stream.Recv()
			switch create := r.GetCreateRequest(); {
			case err != nil:
				return err
			case create != nil && f.checkToken(ctx) != nil:
				send(&pb.WatchResponse{WatchId: everyWatcher, Created: true, Canceled: true, CancelReason: f.checkToken(ctx).Error()})
			case create != nil:
				from := create.StartRevision
				if watching = true; from == 0 {
					from = f.keys.Keys.Revision() + 1
				}
				compacted := f.keys.Keys.CompactRevision()
				if send(&pb.WatchResponse{Created: true}); from < compacted {
					send(&pb.WatchResponse{Canceled: true, CompactRevision: compacted})
				} else {
					go follow(create, from)
				}
			case watching && r.GetProgressRequest() != nil:
				send(&pb.WatchResponse{WatchId: everyWatcher})
			}
		}
	})
}

func (f *fake) await(ctx context.Context, key, rangeEnd []byte, from int64) (events []*mvccpb.Event, err error) {
	for err == nil {
		applied := f.keys.Machine.Position().Index
		from = max(from, f.keys.Keys.CompactRevision())
		page, failure := f.keys.Keys.Events(ctx, mvcc.EventQuery{From: from, Bytes: 1 << 20, Select: func(changed []byte, _ int64) (bool, bool) {
			return mvcc.NewSpan(key, rangeEnd).Contains(changed), false
		}})
		if failure != nil {
			return nil, failure
		}
		for _, e := range page.Events {
			event := &mvccpb.Event{Kv: e.KeyValue()}
			if events = append(events, event); e.Deleted() {
				event.Type = mvccpb.Event_DELETE
			}
		}
		if len(events) > 0 {
			return events, nil
		}
		err = f.keys.Machine.WaitApplied(ctx, applied+1)
	}
	return nil, err
}

func (f *fake) whilePermitted(ctx context.Context, _ *pb.TxnRequest, wait func(context.Context, func() error) error) error {
	f.open.Add(1)
	defer f.open.Add(-1)
	if err := f.checkToken(ctx); err != nil {
		return err
	}
	return wait(ctx, func() error { return nil })
}

// ServeHTTP answers with the side's token and the path.
func (f *fake) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Access-Control-Allow-Origin", "*")
	page := f.token + r.URL.RequestURI()
	if r.URL.Path == variablesRoute {
		page = `{"cmdline": ["etcd"], "memstats": {}}`
	}
	_, _ = io.WriteString(w, page) // the client reports it
}

// child serves a fake as etcd. A call's peer address is the name that its connection was made for.
type child struct {
	*fake
	mu sync.Mutex
	// calls and pages are nil while it is down.
	calls *namingListener
	pages *bufconn.Listener
	stop  func()
}

type namingListener struct {
	*bufconn.Listener
	dialing sync.Mutex
	names   chan string
}

type namedConn struct {
	net.Conn
	name string
}

func (c namedConn) RemoteAddr() net.Addr { return &net.UnixAddr{Name: c.name} }

func (l *namingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return namedConn{conn, <-l.names}, nil
}

func nameIn(ctx context.Context) string {
	client, _ := peer.FromContext(ctx)
	return client.Addr.String()
}

// echo is a method that the switch does not know.
func echo(_ any, stream grpc.ServerStream) error {
	for {
		var message pb.PutRequest
		if err := stream.RecvMsg(&message); err != nil {
			return rpctypes.ErrGRPCKeyNotFound
		}
		if err := stream.SendMsg(&message); err != nil {
			return err
		}
	}
}

func (c *child) start() {
	server := grpc.NewServer(grpc.UnaryInterceptor(c.unary), grpc.StreamInterceptor(c.stream), grpc.UnknownServiceHandler(echo), grpc.WaitForHandlers(true))
	c.register(server)
	web := &http.Server{Handler: c.fake}
	calls, pages := &namingListener{Listener: bufconn.Listen(pipeBytes), names: make(chan string, 1)}, bufconn.Listen(pipeBytes)
	// Both end with an error when they are stopped.
	go func() { _ = server.Serve(calls) }()
	go func() { _ = web.Serve(pages) }()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.calls, c.pages, c.stop = calls, pages, func() { server.Stop(); _ = web.Close() }
}

func (c *child) kill() {
	c.mu.Lock()
	c.calls, c.pages = nil, nil
	c.mu.Unlock()
	c.stop()
}

var errRefused = errors.New("connection refused")

func (c *child) DialAs(ctx context.Context, name string) (net.Conn, error) {
	c.mu.Lock()
	calls := c.calls
	c.mu.Unlock()
	if calls == nil {
		return nil, errRefused
	}
	calls.dialing.Lock()
	defer calls.dialing.Unlock()
	conn, err := calls.DialContext(ctx)
	if err == nil {
		calls.names <- name
	}
	return conn, err
}

func (c *child) DialHTTP(ctx context.Context) (net.Conn, error) {
	c.mu.Lock()
	pages := c.pages
	c.mu.Unlock()
	if pages == nil {
		return nil, errRefused
	}
	return pages.DialContext(ctx)
}
