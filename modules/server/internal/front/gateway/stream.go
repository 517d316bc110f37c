package gateway

import (
	"context"
	"errors"
	"io"

	"google.golang.org/grpc"
)

// endWithContext keeps a stream that the gateway has failed from ending well. After
// a bad message the stubs also close their side, and the server's clean end of the
// stream could otherwise arrive before the cancellation is noticed.
func endWithContext(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
	stream, err := open(ctx, desc, conn, method, options...)
	if err != nil {
		return nil, err
	}
	return contextStream{stream, ctx}, nil
}

type contextStream struct {
	grpc.ClientStream
	ctx context.Context
}

func (s contextStream) RecvMsg(message any) error {
	err := s.ClientStream.RecvMsg(message)
	if errors.Is(err, io.EOF) && s.ctx.Err() != nil {
		return context.Cause(s.ctx)
	}
	return err
}
