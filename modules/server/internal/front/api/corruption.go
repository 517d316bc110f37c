package api

import (
	"context"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"

	"github.com/rungkv/rung/modules/server/internal/front/concurrency/concurrencypb"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// Corruption keeps a member from showing data that may be wrong. It asks when the
// answer is ready, since a read may first have applied the alarm. What an operator
// needs in order to replace the member still works.
type Corruption struct {
	Suspect func() bool
}

// Unary is a grpc.UnaryServerInterceptor.
func (c Corruption) Unary(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	response, err := handler(ctx, request)
	if c.Suspect() && readsData(request) {
		return nil, rpctypes.ErrGRPCCorrupt
	}
	return response, err
}

// readsData reports whether a request only reads data that may be wrong. Writes are left
// to the alarm, which refuses them when they are applied: a write that has taken effect
// must not be reported as refused.
func readsData(request any) bool {
	switch r := request.(type) {
	case *pb.RangeRequest, *pb.LeaseTimeToLiveRequest, *pb.LeaseLeasesRequest, *concurrencypb.LeaderRequest,
		*pb.AuthUserGetRequest, *pb.AuthUserListRequest, *pb.AuthRoleGetRequest, *pb.AuthRoleListRequest:
		return true
	case *pb.TxnRequest:
		return mvcc.IsReadOnly(r)
	}
	return false
}

// Stream is a grpc.StreamServerInterceptor. It also ends the streams that are open,
// at their next response.
func (c Corruption) Stream(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	if info.FullMethod == pb.Lease_LeaseKeepAlive_FullMethodName || strings.HasPrefix(info.FullMethod, "/grpc.") {
		return handler(service, stream)
	}
	return handler(service, checkedStream{stream, c})
}

type checkedStream struct {
	grpc.ServerStream
	Corruption
}

func (s checkedStream) SendMsg(message any) error {
	if !s.Suspect() {
		return s.ServerStream.SendMsg(message)
	}
	if encoded, ok := message.(mem.BufferSlice); ok {
		encoded.Free() // as gRPC would have
	}
	return rpctypes.ErrGRPCCorrupt
}
