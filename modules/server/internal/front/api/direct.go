package api

import (
	"context"
	"math"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

// serverHeader is the metadata that a grpc.Server answers with. It is never modified.
var serverHeader = metadata.Pairs("content-type", "application/grpc")

// Direct answers calls as a server with [Transport.ServerOptions] does, but with no
// connection. Register every service before the first call.
type Direct struct {
	Transport Transport
	// Unary and Stream begin with the outermost interceptor.
	Unary  []grpc.UnaryServerInterceptor
	Stream []grpc.StreamServerInterceptor
	// Sent and Received count the bytes of messages.
	Sent, Received prometheus.Counter

	methods map[string]directMethod
	streams map[string]func(grpc.ServerStream) error
}

type directMethod func(ctx context.Context, decode func(request any) error) (response any, err error)

// RegisterService implements grpc.ServiceRegistrar.
func (d *Direct) RegisterService(desc *grpc.ServiceDesc, service any) {
	if d.methods == nil {
		d.methods, d.streams = map[string]directMethod{}, map[string]func(grpc.ServerStream) error{}
	}
	for _, m := range desc.Methods {
		d.methods["/"+desc.ServiceName+"/"+m.MethodName] = func(ctx context.Context, decode func(any) error) (any, error) {
			return m.Handler(service, ctx, decode, d.intercept)
		}
	}
	for _, s := range desc.Streams {
		info := &grpc.StreamServerInfo{FullMethod: "/" + desc.ServiceName + "/" + s.StreamName, IsClientStream: s.ClientStreams, IsServerStream: s.ServerStreams}
		d.streams[info.FullMethod] = func(stream grpc.ServerStream) error { return d.interceptStream(service, stream, info, s.Handler) }
	}
}

func (d *Direct) intercept(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	for _, interceptor := range slices.Backward(d.Unary) {
		next := handler
		handler = func(ctx context.Context, request any) (any, error) { return interceptor(ctx, request, info, next) }
	}
	return handler(ctx, request)
}

// Call gives ctx to a unary handler as it is, and fills in reply. Errors are gRPC statuses.
func (d *Direct) Call(ctx context.Context, method string, request, reply any) (header metadata.MD, err error) {
	response, err := d.Serve(ctx, method, func(into any) error { return pass(request, into, d.Transport.MaxMessageBytes(), d.Received) })
	if err != nil {
		return nil, asStatus(err)
	}
	return serverHeader, pass(response, reply, math.MaxInt32, d.Sent)
}

// Serve answers a unary call that a server has received, with a response for [Codec].
func (d *Direct) Serve(ctx context.Context, method string, decode func(request any) error) (response any, err error) {
	handle, found := d.methods[method]
	if !found {
		return nil, unknownMethod(method)
	}
	return handle(ctx, decode)
}

// ServeStream is [Direct.Serve] for a stream.
func (d *Direct) ServeStream(method string, stream grpc.ServerStream) error {
	handle, found := d.streams[method]
	if !found {
		return unknownMethod(method)
	}
	return handle(stream)
}

func unknownMethod(method string) error {
	return status.Errorf(codes.Unimplemented, "unknown method %s", method)
}

// asStatus returns a handler's error as gRPC tells it to the client.
func asStatus(err error) error {
	if _, isStatus := status.FromError(err); isStatus {
		return err
	}
	return status.FromContextError(err).Err()
}

// pass copies a message through the server's codec, which alone can read a [heldResponse].
func pass(from, to any, maxBytes int, bytes prometheus.Counter) error {
	encoded, err := encode(from)
	if err != nil {
		return err
	}
	return decode(encoded, to, maxBytes, bytes)
}

func encode(message any) (mem.BufferSlice, error) {
	encoded, err := newCodec().Marshal(message)
	if err != nil {
		return nil, status.Errorf(codes.Internal, "grpc: error while marshaling: %v", err)
	}
	return encoded, nil
}

// decode frees encoded. Like encode, it fails with gRPC's texts.
func decode(encoded mem.BufferSlice, into any, maxBytes int, bytes prometheus.Counter) error {
	defer encoded.Free()
	if encoded.Len() > maxBytes {
		return status.Errorf(codes.ResourceExhausted, "grpc: received message larger than max (%d vs. %d)", encoded.Len(), maxBytes)
	}
	bytes.Add(float64(encoded.Len()))
	if err := newCodec().Unmarshal(encoded, into); err != nil {
		return status.Errorf(codes.Internal, "grpc: error unmarshalling request: %v", err)
	}
	return nil
}
