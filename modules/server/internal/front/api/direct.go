package api

import (
	"context"
	"math"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Direct answers unary calls as a server with [Transport.ServerOptions] does, but on the
// caller's goroutine and with no connection. Register every service before the first call.
type Direct struct {
	Transport Transport
	// Interceptors are in the order of grpc.ChainUnaryInterceptor.
	Interceptors []grpc.UnaryServerInterceptor
	// Sent and Received count the bytes of messages.
	Sent, Received prometheus.Counter

	methods map[string]directMethod
}

type directMethod func(ctx context.Context, decode func(request any) error) (response any, err error)

// RegisterService implements grpc.ServiceRegistrar.
func (d *Direct) RegisterService(desc *grpc.ServiceDesc, service any) {
	if d.methods == nil {
		d.methods = map[string]directMethod{}
	}
	for _, m := range desc.Methods {
		d.methods["/"+desc.ServiceName+"/"+m.MethodName] = func(ctx context.Context, decode func(any) error) (any, error) {
			return m.Handler(service, ctx, decode, d.intercept)
		}
	}
}

func (d *Direct) intercept(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	for _, interceptor := range slices.Backward(d.Interceptors) {
		next := handler
		handler = func(ctx context.Context, request any) (any, error) { return interceptor(ctx, request, info, next) }
	}
	return handler(ctx, request)
}

// Call gives ctx to the handler as it is, and fills in reply. Errors are gRPC statuses.
func (d *Direct) Call(ctx context.Context, method string, request, reply any) error {
	handle, found := d.methods[method]
	if !found {
		return status.Errorf(codes.Unimplemented, "unknown method %s", method)
	}
	response, err := handle(ctx, func(into any) error { return pass(request, into, d.Transport.MaxMessageBytes(), d.Received) })
	if err == nil {
		return pass(response, reply, math.MaxInt32, d.Sent)
	}
	if _, isStatus := status.FromError(err); !isStatus {
		return status.FromContextError(err).Err()
	}
	return err
}

// pass copies a message through the server's codec, which alone can read a [heldResponse].
// Its errors have gRPC's texts.
func pass(from, to any, maxBytes int, bytes prometheus.Counter) error {
	codec := newCodec()
	encoded, err := codec.Marshal(from)
	if err != nil {
		return status.Errorf(codes.Internal, "grpc: error while marshaling: %v", err)
	}
	defer encoded.Free()
	if encoded.Len() > maxBytes {
		return status.Errorf(codes.ResourceExhausted, "grpc: received message larger than max (%d vs. %d)", encoded.Len(), maxBytes)
	}
	bytes.Add(float64(encoded.Len()))
	if err := codec.Unmarshal(encoded, to); err != nil {
		return status.Errorf(codes.Internal, "grpc: error unmarshalling request: %v", err)
	}
	return nil
}
