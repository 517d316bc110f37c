package concurrency

import (
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/server/internal/front/concurrency/concurrencypb"
)

// api is one of the two services: its gRPC name and its folder in the gateway.
type api struct {
	service, folder string
}

var (
	lockAPI     = api{service: "v3lockpb.Lock", folder: "/v3/lock/"}
	electionAPI = api{service: "v3electionpb.Election", folder: "/v3/election/"}
)

// route is one RPC. Exactly one of unary and stream is set.
type route struct {
	api
	name              string
	request, response proto.Message // of the right types; never filled in
	unary             func(*Service, context.Context, proto.Message) (proto.Message, error)
	stream            grpc.StreamHandler
}

var routes = []route{
	unary(lockAPI, "Lock", (*Service).Lock),
	unary(lockAPI, "Unlock", (*Service).Unlock),
	unary(electionAPI, "Campaign", (*Service).Campaign),
	unary(electionAPI, "Proclaim", (*Service).Proclaim),
	unary(electionAPI, "Leader", (*Service).Leader),
	unary(electionAPI, "Resign", (*Service).Resign),
	{api: electionAPI, name: "Observe", request: new(concurrencypb.LeaderRequest), response: new(concurrencypb.LeaderResponse), stream: serveObserve},
}

func unary[Request, Response proto.Message](a api, name string, call func(*Service, context.Context, Request) (Response, error)) route {
	var (
		request  Request
		response Response
	)
	return route{api: a, name: name, request: request, response: response,
		unary: func(s *Service, ctx context.Context, req proto.Message) (proto.Message, error) {
			return call(s, ctx, req.(Request))
		},
	}
}

func (r route) method() string { return "/" + r.service + "/" + r.name }

func (r route) path() string { return r.folder + strings.ToLower(r.name) }

func empty(like proto.Message) proto.Message { return like.ProtoReflect().Type().New().Interface() }

// Register adds the Lock and Election services to a gRPC server.
func (s *Service) Register(server grpc.ServiceRegistrar) {
	for _, a := range []api{lockAPI, electionAPI} {
		desc := &grpc.ServiceDesc{ServiceName: a.service, HandlerType: (*any)(nil)}
		for _, r := range routes {
			switch {
			case r.api != a:
			case r.stream != nil:
				desc.Streams = append(desc.Streams, grpc.StreamDesc{StreamName: r.name, Handler: r.stream, ServerStreams: true})
			default:
				desc.Methods = append(desc.Methods, grpc.MethodDesc{MethodName: r.name, Handler: r.serveUnary})
			}
		}
		server.RegisterService(desc, s)
	}
}

//nolint:revive // grpc.MethodHandler fixes the order of the parameters
func (r route) serveUnary(service any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
	req := empty(r.request)
	if err := decode(req); err != nil {
		return nil, err
	}
	handle := func(ctx context.Context, req any) (any, error) {
		resp, err := r.unary(service.(*Service), ctx, req.(proto.Message))
		return resp, asEtcdDoes(err)
	}
	if intercept == nil {
		return handle(ctx, req)
	}
	return intercept(ctx, req, &grpc.UnaryServerInfo{Server: service, FullMethod: r.method()}, handle)
}

func serveObserve(service any, stream grpc.ServerStream) error {
	req := new(concurrencypb.LeaderRequest)
	if err := stream.RecvMsg(req); err != nil {
		return err
	}
	send := func(resp *concurrencypb.LeaderResponse) error { return stream.SendMsg(resp) }
	return asEtcdDoes(service.(*Service).Observe(stream.Context(), req, send))
}

// asEtcdDoes drops the code of a refusal, which in etcd these two services lose.
// A failure that is worth repeating keeps its code.
func asEtcdDoes(err error) error {
	refusal, isStatus := status.FromError(err)
	kept := []codes.Code{codes.OK, codes.Unavailable, codes.Canceled, codes.DeadlineExceeded}
	if !isStatus || slices.Contains(kept, refusal.Code()) {
		return err
	}
	return status.Error(codes.Unknown, refusal.Message())
}

// RegisterGateway adds /v3/lock/* and /v3/election/* to a JSON gateway, which
// passes their requests to conn.
func RegisterGateway(mux *runtime.ServeMux, conn grpc.ClientConnInterface) error {
	for _, r := range routes {
		err := mux.HandlePath(http.MethodPost, r.path(), func(w http.ResponseWriter, req *http.Request, _ map[string]string) {
			ctx, cancel := context.WithCancel(runtime.NewServerMetadataContext(req.Context(), runtime.ServerMetadata{}))
			defer cancel()
			if err := r.relay(ctx, mux, conn, w, req); err != nil {
				_, out := runtime.MarshalerForRequest(mux, req)
				runtime.HTTPError(ctx, mux, out, w, req, err)
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// relay answers one JSON request, unless it returns an error.
func (r route) relay(ctx context.Context, mux *runtime.ServeMux, conn grpc.ClientConnInterface, w http.ResponseWriter, req *http.Request) error {
	ctx, err := runtime.AnnotateContext(ctx, mux, req, r.method(), runtime.WithHTTPPathPattern(r.path()))
	if err != nil {
		return err
	}
	in, out := runtime.MarshalerForRequest(mux, req)
	request := empty(r.request)
	if err := in.NewDecoder(req.Body).Decode(request); err != nil && !errors.Is(err, io.EOF) {
		return status.Error(codes.InvalidArgument, err.Error())
	}
	// The HTTP server notices a client that leaves only once the body is read.
	_, _ = io.Copy(io.Discard, req.Body)

	if r.stream == nil {
		response := empty(r.response)
		if err := conn.Invoke(ctx, r.method(), request, response); err != nil {
			return err
		}
		runtime.ForwardResponseMessage(ctx, mux, out, w, req, response, mux.GetForwardResponseOptions()...)
		return nil
	}

	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{StreamName: r.name, ServerStreams: true}, r.method())
	if err != nil {
		return err
	}
	if err := errors.Join(stream.SendMsg(request), stream.CloseSend()); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	next := func() (proto.Message, error) {
		response := empty(r.response)
		return response, stream.RecvMsg(response)
	}
	runtime.ForwardResponseStream(ctx, mux, out, w, req, next, mux.GetForwardResponseOptions()...)
	return nil
}
