package passthrough

import (
	"context"
	"errors"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/server/internal/front/api"
)

var codec = api.Codec()

// inbox reads a client's requests on a goroutine of its own, so that a side's wait for the
// next one can be interrupted. That goroutine ends with the call.
type inbox struct {
	requests chan mem.BufferSlice
	// err is set before requests is closed.
	err error
}

func openInbox(stream grpc.ServerStream) *inbox {
	in := &inbox{requests: make(chan mem.BufferSlice)}
	go func() {
		defer close(in.requests)
		for in.err == nil {
			var request mem.BufferSlice
			if in.err = stream.RecvMsg(&request); in.err != nil {
				return
			}
			select {
			case in.requests <- request:
			case <-stream.Context().Done():
				in.err = context.Cause(stream.Context())
			}
		}
	}()
	return in
}

// next reads a request. Once a turn is over it takes none, and returns errSwitched.
func (in *inbox) next(ctx context.Context, t *turn, into any) error {
	if t.over.Err() != nil {
		return errSwitched
	}
	select {
	case request, open := <-in.requests:
		if !open {
			return in.err
		}
		return decodeRequest(request, into)
	case <-t.over.Done():
		return errSwitched
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// decodeRequest frees request, and fails with gRPC's text.
func decodeRequest(request mem.BufferSlice, into any) error {
	defer request.Free()
	if err := codec.Unmarshal(request, into); err != nil {
		return status.Errorf(codes.Internal, "grpc: failed to unmarshal the received message: %v", err)
	}
	return nil
}

// serveHealthWatch puts the client's question to each side in turn. A balancer would take
// the end of this stream for the member's failure.
func (s *Switch) serveHealthWatch(method string, stream grpc.ServerStream) error {
	var encoded mem.BufferSlice
	if err := stream.RecvMsg(&encoded); err != nil {
		return err
	}
	question := encoded.Materialize()
	encoded.Free()
	for {
		t := s.enter()
		ctx, _, leave := t.bound(stream.Context(), 0)
		err := causeOr(ctx, t.side.ServeStream(method, &oneRequest{boundedStream: boundedStream{stream, ctx}, request: question}))
		if leave(); !errors.Is(err, errSwitched) {
			return err
		}
	}
}

// oneRequest is a stream whose only request has already been read.
type oneRequest struct {
	boundedStream
	request mem.SliceBuffer
	taken   bool
}

func (o *oneRequest) RecvMsg(request any) error {
	if o.taken {
		return io.EOF
	}
	o.taken = true
	return decodeRequest(mem.BufferSlice{o.request}, request)
}
