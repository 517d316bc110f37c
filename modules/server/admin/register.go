package admin

import (
	"context"
	"encoding/json"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/rungkv/rung/modules/core/downgrade"
)

// Register serves s.
func Register(r grpc.ServiceRegistrar, s Service) {
	command := func(name string, run func(context.Context) error) grpc.MethodDesc {
		return method(name, func(ctx context.Context, _ empty) (empty, error) { return empty{}, run(ctx) })
	}
	service := &grpc.ServiceDesc{
		ServiceName: ServiceName,
		HandlerType: (*Service)(nil),
		Methods: []grpc.MethodDesc{
			method("Status", func(ctx context.Context, _ empty) (*Status, error) { return s.Status(ctx) }),
			command("Hold", s.Hold),
			command("Finalize", s.Finalize),
			method("Preflight", func(ctx context.Context, r DowngradeRequest) (*downgrade.Verdict, error) {
				return s.Preflight(ctx, r.Target)
			}),
			method("Downgrade", s.Downgrade),
			command("CancelDowngrade", s.CancelDowngrade),
			method("Move", s.Move),
			method("Missing", s.Missing),
			method("KeysAt", s.KeysAt),
		},
	}
	r.RegisterService(service, s)
}

func method[Request, Reply any](name string, serve func(context.Context, Request) (Reply, error)) grpc.MethodDesc {
	handle := func(ctx context.Context, in any) (any, error) {
		var request Request
		if err := json.Unmarshal(in.(*wrapperspb.BytesValue).GetValue(), &request); err != nil {
			return nil, status.Errorf(codes.InvalidArgument, "rung: malformed %s request: %v", name, err)
		}
		reply, err := serve(ctx, request)
		if err != nil {
			return nil, err
		}
		out, err := json.Marshal(reply)
		return wrapperspb.Bytes(out), err
	}
	return grpc.MethodDesc{
		MethodName: name,
		Handler: func(server any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
			in := &wrapperspb.BytesValue{}
			if err := decode(in); err != nil {
				return nil, err
			}
			if intercept == nil {
				return handle(ctx, in)
			}
			return intercept(ctx, in, &grpc.UnaryServerInfo{Server: server, FullMethod: fullName(name)}, handle)
		},
	}
}
