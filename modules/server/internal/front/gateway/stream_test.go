package gateway

import (
	"context"
	"errors"
	"io"
	"testing"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
)

// endedStream is one that the server has ended without an error.
type endedStream struct{ grpc.ClientStream }

func (endedStream) RecvMsg(any) error { return io.EOF }

func TestAFailedStreamDoesNotEndWell(t *testing.T) {
	ctx, fail := context.WithCancelCause(t.Context())
	defer fail(nil)
	stream, err := endWithContext(ctx, nil, nil, "", func(context.Context, *grpc.StreamDesc, *grpc.ClientConn, string, ...grpc.CallOption) (grpc.ClientStream, error) {
		return endedStream{}, nil
	})
	if err != nil {
		t.Fatal(err)
	}
	if err := stream.RecvMsg(nil); !errors.Is(err, io.EOF) {
		t.Errorf("before a failure: %v", err)
	}
	fail(rpctypes.ErrGRPCRequestTooLarge)
	if err := stream.RecvMsg(nil); !errors.Is(err, rpctypes.ErrGRPCRequestTooLarge) {
		t.Errorf("after a failure: %v", err)
	}
}
