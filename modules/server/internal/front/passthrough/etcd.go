package passthrough

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/server/internal/front/authservice"
	"github.com/rungkv/rung/modules/server/internal/state/auth"
)

// nameless stands for the empty common name, which [Etcd.DialAs] takes for no certificate.
// To etcd, the holder of such a certificate is known, but is none of its users.
const nameless = "rung: a certificate with no common name"

// passedMetadata is all that etcd reads: the caller's token, its wishes, and its trace.
var passedMetadata = []string{
	rpctypes.TokenFieldNameGRPC, rpctypes.TokenFieldNameSwagger,
	rpctypes.MetadataRequireLeaderKey, rpctypes.MetadataClientAPIVersionKey,
	"traceparent", "tracestate", "baggage",
}

// anyStream fits every method, since etcd itself checks how many messages a call has.
var anyStream = &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}

// etcdSide passes calls to etcd as their own clients, without decoding them.
type etcdSide struct {
	connections    *connections
	clientCertAuth bool
}

func newEtcdSide(cfg Config) *etcdSide {
	return &etcdSide{connections: newConnections(cfg.Etcd, maxConnections), clientCertAuth: cfg.ClientCertAuth}
}

func (e *etcdSide) Serve(ctx context.Context, method string, decode func(any) error) (any, error) {
	var request, response mem.BufferSlice
	if err := decode(&request); err != nil {
		return nil, err
	}
	if err := e.invoke(ctx, method, request, &response); err != nil {
		return nil, err
	}
	return response, nil
}

// invoke makes a unary call as the client in ctx. gRPC repeats it only if etcd has not seen it.
func (e *etcdSide) invoke(ctx context.Context, method string, request, response any) error {
	conn, err := e.connections.take(ctx, e.nameOf(ctx))
	if err != nil {
		return err
	}
	defer conn.release()
	return explain(conn.Invoke(outgoing(ctx), method, request, response))
}

// open begins a stream as the client in ctx. The caller must end ctx.
func (e *etcdSide) open(ctx context.Context, method string) (grpc.ClientStream, error) {
	conn, err := e.connections.take(ctx, e.nameOf(ctx))
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, conn.release)
	stream, err := conn.NewStream(outgoing(ctx), anyStream, method)
	return stream, explain(err)
}

// ServeStream holds one message in each direction, so a slow reader holds back the writer.
func (e *etcdSide) ServeStream(method string, client grpc.ServerStream) error {
	ctx, end := context.WithCancelCause(client.Context())
	defer end(nil)
	etcd, err := e.open(ctx, method)
	if err != nil {
		return err
	}
	// Only returning from the handler interrupts RecvMsg, so this goroutine cannot be awaited.
	go func() {
		if err := passRequests(client, etcd); err != nil {
			end(err)
		}
	}()
	return causeOr(ctx, passResponses(etcd, client))
}

func passRequests(client grpc.ServerStream, etcd grpc.ClientStream) error {
	for {
		var request mem.BufferSlice
		switch err := client.RecvMsg(&request); {
		case errors.Is(err, io.EOF):
			return etcd.CloseSend()
		case err != nil:
			return err
		case etcd.SendMsg(request) != nil:
			return nil // the responses end with the reason
		}
	}
}

func passResponses(etcd grpc.ClientStream, client grpc.ServerStream) error {
	if header, _ := etcd.Header(); len(header) > 0 { // RecvMsg tells of a failure
		_ = client.SetHeader(header) // fails on a stream that the other side began
	}
	for {
		var response mem.BufferSlice
		if err := etcd.RecvMsg(&response); err != nil {
			if client.SetTrailer(etcd.Trailer()); errors.Is(err, io.EOF) {
				return nil
			}
			return explain(err)
		}
		if err := client.SendMsg(response); err != nil {
			return err
		}
	}
}

// nameOf returns the common name by which etcd is to know the client in ctx.
func (e *etcdSide) nameOf(ctx context.Context) string {
	if authservice.IsRoot(ctx) {
		return auth.Root
	}
	if !e.clientCertAuth {
		return ""
	}
	name, found := authservice.CommonName(ctx)
	if found && name == "" {
		return nameless
	}
	return name
}

// outgoing returns a server's context as that of the same call to etcd.
func outgoing(ctx context.Context) context.Context {
	passed, _ := metadata.FromIncomingContext(ctx) // a copy
	for key, values := range passed {
		if !slices.Contains(passedMetadata, key) {
			delete(passed, key)
			continue
		}
		for i, value := range values {
			values[i] = strings.Map(printable, value)
		}
	}
	return metadata.NewOutgoingContext(untimed{ctx}, passed)
}

// untimed keeps a deadline from etcd, which is told by the call's cancellation instead. A
// header that differs in every call, and a second timer, would cost both processes time.
type untimed struct{ context.Context }

func (untimed) Deadline() (time.Time, bool) { return time.Time{}, false }

// printable replaces what gRPC receives but will not send. No valid value has any of it, so
// etcd answers as it would to the original.
func printable(r rune) rune {
	if r < ' ' || r > '~' {
		return '?'
	}
	return r
}

// explain leaves etcd's own errors as they are, and words the loss of the connection to it.
func explain(err error) error {
	if failure := status.Convert(err); failure.Code() == codes.Unavailable && !strings.HasPrefix(failure.Message(), "etcdserver: ") {
		return status.Errorf(codes.Unavailable, "rung: the connection to this member's etcd broke, and a write may or may not have been applied: %s", failure.Message())
	}
	return err
}
