package api

import (
	"context"
	"io"
	"math"
	"slices"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"
)

// Open is [Direct.Call] for a stream, which the caller must serve on another goroutine.
// The stream buffers nothing and carries no metadata of the handler's.
func (d *Direct) Open(ctx context.Context, method string) (stream grpc.ClientStream, serve func()) {
	ctx, end := context.WithCancel(ctx)
	s := &directStream{
		Direct: d, ctx: ctx, requests: make(chan mem.BufferSlice), responses: make(chan mem.BufferSlice), begun: make(chan struct{}),
	}
	return clientEnd{s}, func() {
		defer close(s.responses)
		defer s.begin.Do(func() { close(s.begun) })
		defer end()
		s.err = asStatus(d.ServeStream(method, serverEnd{s}))
	}
}

func (d *Direct) interceptStream(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	for _, interceptor := range slices.Backward(d.Stream) {
		next := handler
		handler = func(service any, stream grpc.ServerStream) error { return interceptor(service, stream, info, next) }
	}
	return handler(service, stream)
}

type directStream struct {
	*Direct
	ctx                 context.Context
	requests, responses chan mem.BufferSlice
	// begun is closed at the first response, which sets header, or else at the end.
	begin  sync.Once
	begun  chan struct{}
	header metadata.MD
	// err is set before responses is closed.
	err error
}

func (s *directStream) Context() context.Context { return s.ctx }

func (s *directStream) send(message any, to chan<- mem.BufferSlice) error {
	encoded, err := encode(message)
	if err != nil {
		return err
	}
	select {
	case to <- encoded:
		return nil
	case <-s.ctx.Done():
		encoded.Free()
		return asStatus(s.ctx.Err())
	}
}

type clientEnd struct{ *directStream }

func (c clientEnd) Header() (metadata.MD, error) { <-c.begun; return c.header, nil }
func (clientEnd) Trailer() metadata.MD           { return nil }
func (c clientEnd) CloseSend() error             { close(c.requests); return nil }
func (c clientEnd) SendMsg(request any) error    { return c.send(request, c.requests) }

func (c clientEnd) RecvMsg(response any) error {
	if encoded, open := <-c.responses; open {
		return decode(encoded, response, math.MaxInt32, c.Sent)
	}
	if c.err != nil {
		return c.err
	}
	return io.EOF
}

type serverEnd struct{ *directStream }

func (serverEnd) SetHeader(metadata.MD) error  { return nil }
func (serverEnd) SendHeader(metadata.MD) error { return nil }
func (serverEnd) SetTrailer(metadata.MD)       {}

func (s serverEnd) SendMsg(response any) error {
	s.begin.Do(func() { s.header = serverHeader; close(s.begun) })
	return s.send(response, s.responses)
}

func (s serverEnd) RecvMsg(request any) error {
	select {
	case encoded, open := <-s.requests:
		if !open {
			return io.EOF
		}
		return decode(encoded, request, s.Transport.MaxMessageBytes(), s.Received)
	case <-s.ctx.Done():
		return asStatus(s.ctx.Err())
	}
}
