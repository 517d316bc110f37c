package gateway

import (
	"context"
	"fmt"
	"runtime/debug"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
)

// Direct answers a unary call with no connection. Its context is a server's.
type Direct func(ctx context.Context, method string, request, reply any) error

// serverHeader is the metadata that a grpc.Server answers with. It is never modified.
var serverHeader = metadata.Pairs("content-type", "application/grpc")

// callDirectly is a grpc.UnaryClientInterceptor that spares a call the connection. A call
// with a deadline keeps it, because that ends on time even if its handler does not.
func (g *Gateway) callDirectly(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, overConn grpc.UnaryInvoker, options ...grpc.CallOption) error {
	if _, timed := ctx.Deadline(); timed || g.direct == nil || !g.enter() {
		return overConn(ctx, method, request, reply, conn, options...)
	}
	defer g.serving.Done()
	defer crashOnPanic()

	// The handler gets none of the request's context: with outgoing metadata it would pass
	// the client's token on to any server that it calls.
	call, cancel := context.WithCancel(g.closing)
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	sent, _ := metadata.FromOutgoingContext(ctx)
	call = peer.NewContext(metadata.NewIncomingContext(call, sent), &peer.Peer{Addr: g.pipe.Addr()})

	for _, option := range options {
		if header, ok := option.(grpc.HeaderCallOption); ok {
			*header.HeaderAddr = serverHeader
		}
	}
	return g.direct(call, method, request, reply)
}

// enter adds a call to those that Close awaits, unless Close has begun.
func (g *Gateway) enter() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closing.Err() != nil {
		return false
	}
	g.serving.Add(1)
	return true
}

// crashOnPanic lets a handler's panic end the process, as it does under gRPC. net/http
// would recover, and the member would go on with whatever the handler had left locked.
func crashOnPanic() {
	if cause := recover(); cause != nil {
		report := fmt.Sprintf("%v\n\n%s", cause, debug.Stack())
		go func() { panic(report) }()
		select {}
	}
}
