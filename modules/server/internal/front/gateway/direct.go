package gateway

import (
	"context"
	"fmt"
	"runtime/debug"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
)

// Direct answers calls with no connection. The contexts that it gets are a server's.
type Direct interface {
	Call(ctx context.Context, method string, request, reply any) (header metadata.MD, err error)
	Open(ctx context.Context, method string) (stream grpc.ClientStream, serve func())
}

// callDirectly is a grpc.UnaryClientInterceptor that spares a call the connection.
func (g *Gateway) callDirectly(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, overConn grpc.UnaryInvoker, options ...grpc.CallOption) error {
	call, leave, ok := g.enter(ctx)
	if !ok {
		return overConn(ctx, method, request, reply, conn, options...)
	}
	defer leave()
	defer crashOnPanic()
	header, err := g.direct.Call(call, method, request, reply)
	for _, option := range options {
		if wanted, ok := option.(grpc.HeaderCallOption); ok {
			*wanted.HeaderAddr = header
		}
	}
	return err
}

// renewDirectly is callDirectly for streams of renewals, most of which have one message.
// The other streams need the connection's flow control.
func (g *Gateway) renewDirectly(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, overConn grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
	if method == pb.Lease_LeaseKeepAlive_FullMethodName {
		if call, leave, ok := g.enter(ctx); ok {
			stream, serve := g.direct.Open(call, method)
			go func() { defer leave(); serve() }()
			return stream, nil
		}
	}
	return overConn(ctx, desc, conn, method, options...)
}

// enter returns the context of a direct call, which Close ends and awaits. A call with a
// deadline keeps to the connection, where it ends on time even if its handler does not.
func (g *Gateway) enter(request context.Context) (call context.Context, leave func(), ok bool) {
	_, timed := request.Deadline()
	g.mu.Lock()
	if ok = !timed && g.direct != nil && g.closing.Err() == nil; ok {
		g.serving.Add(1)
	}
	g.mu.Unlock()
	if !ok {
		return nil, nil, false
	}
	// The handler gets no value of the request's: with its outgoing metadata it would pass the
	// client's token on to any server that it calls.
	call, cancel := context.WithCancel(g.closing)
	forget := context.AfterFunc(request, cancel)
	sent, _ := metadata.FromOutgoingContext(request)
	call = peer.NewContext(metadata.NewIncomingContext(call, sent), &peer.Peer{Addr: g.pipe.Addr()})
	return call, func() { forget(); cancel(); g.serving.Done() }, true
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
