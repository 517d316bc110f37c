package passthrough

import (
	"context"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	_ "google.golang.org/grpc/encoding/gzip" // for the clients that compress
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/modules/server/internal/front/api"
	"github.com/rungkv/rung/modules/server/internal/front/concurrency"
)

// patience is how long a switch waits for a call that is usually brief, but that its client
// or a disk may draw out.
const patience = 3 * time.Second

// NewServer returns a server with the options of the Transport and those given, which may
// hold no interceptor: the server does not decode what it passes through.
func (s *Switch) NewServer(options ...grpc.ServerOption) *grpc.Server {
	unknown := grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		method, _ := grpc.MethodFromServerStream(stream)
		return s.serveUnknown(method, stream)
	})
	server := grpc.NewServer(slices.Concat(s.cfg.Transport.ServerOptions(), options, []grpc.ServerOption{unknown})...)
	s.register(server)
	return server
}

// Direct returns the JSON gateway's way around a server. It counts the bytes of messages.
func (s *Switch) Direct(sent, received prometheus.Counter) *api.Direct {
	direct := &api.Direct{Transport: s.cfg.Transport, Sent: sent, Received: received}
	s.register(direct)
	return direct
}

func (s *Switch) register(server grpc.ServiceRegistrar) {
	r := router{s, server}
	for _, service := range []*grpc.ServiceDesc{
		&pb.KV_ServiceDesc, &pb.Watch_ServiceDesc, &pb.Lease_ServiceDesc, &pb.Auth_ServiceDesc,
		&pb.Cluster_ServiceDesc, &pb.Maintenance_ServiceDesc, &healthpb.Health_ServiceDesc,
	} {
		r.RegisterService(service, nil)
	}
	s.registerLocal(r)
}

func (s *Switch) registerLocal(server grpc.ServiceRegistrar) {
	admin.Register(server, s.cfg.Admin)
	concurrency.NewService(steps{s}, steps{s}, await, s.whilePermitted).Register(server)
}

// router registers the methods of a service with the switch's handlers in place of their own.
type router struct {
	*Switch
	server grpc.ServiceRegistrar
}

func (r router) RegisterService(service *grpc.ServiceDesc, _ any) {
	routed := &grpc.ServiceDesc{ServiceName: service.ServiceName, HandlerType: (*any)(nil), Metadata: service.Metadata}
	for _, m := range service.Methods {
		method := "/" + service.ServiceName + "/" + m.MethodName
		serve := r.unaryRoute(service.ServiceName, method)
		m.Handler = func(_ any, ctx context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
			return serve(ctx, method, decode)
		}
		routed.Methods = append(routed.Methods, m)
	}
	for _, m := range service.Streams {
		method := "/" + service.ServiceName + "/" + m.StreamName
		serve := r.streamRoute(method)
		m.Handler = func(_ any, stream grpc.ServerStream) error { return serve(method, stream) }
		routed.Streams = append(routed.Streams, m)
	}
	r.server.RegisterService(routed, r.Switch)
}

func (s *Switch) unaryRoute(service, method string) func(context.Context, string, func(any) error) (any, error) {
	if service == admin.ServiceName {
		return s.serveAdmin
	}
	switch method {
	case pb.Maintenance_Defragment_FullMethodName, pb.Maintenance_Hash_FullMethodName, pb.Maintenance_HashKV_FullMethodName:
		return s.serveSlow
	case pb.KV_Compact_FullMethodName, pb.Maintenance_MoveLeader_FullMethodName:
		return s.serveSlowChange
	case "/v3lockpb.Lock/Lock", "/v3electionpb.Election/Campaign":
		return s.serveInLine
	default:
		return s.serveUnary
	}
}

func (s *Switch) streamRoute(method string) func(string, grpc.ServerStream) error {
	switch method {
	case pb.Watch_Watch_FullMethodName:
		return s.endless(s.serveWatch)
	case pb.Lease_LeaseKeepAlive_FullMethodName:
		return s.endless(s.serveKeepAlive)
	case healthpb.Health_Watch_FullMethodName:
		return s.endless(s.serveHealthWatch)
	case "/v3electionpb.Election/Observe":
		return s.endless(s.local.ServeStream)
	case pb.Maintenance_Snapshot_FullMethodName, pb.KV_RangeStream_FullMethodName:
		return s.serveDownload
	default:
		return s.serveUnknown
	}
}

func (s *Switch) serveUnary(ctx context.Context, method string, decode func(any) error) (any, error) {
	t := s.enter()
	defer t.leave()
	return t.side.Serve(ctx, method, decode)
}

// serveSlow is for the calls that take long, and change nothing that the two sides share.
func (s *Switch) serveSlow(ctx context.Context, method string, decode func(any) error) (any, error) {
	return s.turn.Load().side.Serve(ctx, method, decode)
}

// serveSlowChange is for the calls that take effect at once, and may answer much later.
func (s *Switch) serveSlowChange(ctx context.Context, method string, decode func(any) error) (any, error) {
	t := s.enter()
	defer t.limit(patience, func() {})()
	return t.side.Serve(ctx, method, decode)
}

// serveAdmin holds up no switch, since the call may be the cut-over that makes it.
func (s *Switch) serveAdmin(ctx context.Context, method string, decode func(any) error) (any, error) {
	if own := s.turn.Load().own; own != nil {
		return own.Calls.Serve(ctx, method, decode)
	}
	return s.local.Serve(ctx, method, decode)
}

func (s *Switch) serveInLine(ctx context.Context, method string, decode func(any) error) (any, error) {
	ctx, release := s.untilDrain(ctx)
	defer release()
	response, err := s.local.Serve(ctx, method, decode)
	return response, causeOr(ctx, err)
}

func (s *Switch) serveDownload(method string, stream grpc.ServerStream) error {
	return s.turn.Load().side.ServeStream(method, stream)
}

// serveUnknown cannot tell a unary call from a stream that never ends.
func (s *Switch) serveUnknown(method string, stream grpc.ServerStream) error {
	t := s.enter()
	ctx, _, leave := t.bound(stream.Context(), patience)
	defer leave()
	return causeOr(ctx, t.side.ServeStream(method, boundedStream{stream, ctx}))
}

// endless makes a drain end the streams of a method.
func (s *Switch) endless(serve func(string, grpc.ServerStream) error) func(string, grpc.ServerStream) error {
	return func(method string, stream grpc.ServerStream) error {
		ctx, release := s.untilDrain(stream.Context())
		defer release()
		return causeOr(ctx, serve(method, boundedStream{stream, ctx}))
	}
}

func (s *Switch) untilDrain(ctx context.Context) (_ context.Context, release func()) {
	ctx, end := context.WithCancelCause(ctx)
	forget := context.AfterFunc(s.cfg.Draining, func() { end(rpctypes.ErrGRPCStopped) })
	return ctx, func() { forget(); end(nil) }
}

// causeOr prefers the reason for which ctx ended to an error that follows from it.
func causeOr(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

type boundedStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s boundedStream) Context() context.Context { return s.ctx }
