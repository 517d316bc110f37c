package api

import (
	"context"
	"slices"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
)

func TestADirectCallPassesTheInterceptorsAndReleasesItsResponse(t *testing.T) {
	for _, size := range []int{1, 2 * freeReadBytes} {
		var steps []string
		want := &pb.RangeResponse{Kvs: []*mvccpb.KeyValue{{Value: make([]byte, size)}}}
		bytes := prometheus.NewCounter(prometheus.CounterOpts{Name: "bytes"})
		direct := &Direct{Sent: bytes, Received: bytes, Unary: []grpc.UnaryServerInterceptor{
			func(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
				steps = append(steps, info.FullMethod)
				return handler(ctx, request)
			},
			func(context.Context, any, *grpc.UnaryServerInfo, grpc.UnaryHandler) (any, error) {
				steps = append(steps, "held")
				return heldResponse{want, func() { steps = append(steps, "sent") }}, nil
			},
		}}
		pb.RegisterKVServer(direct, pb.UnimplementedKVServer{})

		got := new(pb.RangeResponse)
		_, err := direct.Call(t.Context(), pb.KV_Range_FullMethodName, new(pb.RangeRequest), got)
		if err != nil || !proto.Equal(got, want) || !slices.Equal(steps, []string{pb.KV_Range_FullMethodName, "held", "sent"}) {
			t.Errorf("a value of %d bytes: got %d bytes and %v, by the steps %q", size, proto.Size(got), err, steps)
		}
	}
}
