package api

import (
	"context"
	"errors"
	"slices"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"

	"github.com/rungkv/rung/modules/server/internal/base/limit"
)

func TestAFullLimitRefusesOnlyItsOwnCalls(t *testing.T) {
	const (
		put, status, lock = pb.KV_Put_FullMethodName, pb.Maintenance_Status_FullMethodName, "/v3lockpb.Lock/Lock"
		watch, keepAlive  = pb.Watch_Watch_FullMethodName, pb.Lease_LeaseKeepAlive_FullMethodName
	)
	a := newAdmission(t.Context())
	call := func(method string) error {
		if method == watch || method == keepAlive {
			return a.Stream(nil, boundedStream{ctx: t.Context()}, &grpc.StreamServerInfo{FullMethod: method}, func(any, grpc.ServerStream) error { return nil })
		}
		request := &pb.PutRequest{Key: []byte("k")}
		if method == put {
			request.Value = make([]byte, smallRequest)
		}
		_, err := a.Unary(t.Context(), request, &grpc.UnaryServerInfo{FullMethod: method}, func(context.Context, any) (any, error) { return request, nil })
		return err
	}
	c := a.Capacity
	for _, tc := range []struct {
		full    *limit.Limit
		max     int
		refused []string
	}{
		{c.requests, maxRequests, []string{put}},
		{c.requestBytes, maxRequestBytes, []string{put}},
		{c.operatorCalls, maxOperatorCalls, []string{status}},
		{c.keepAlives, maxKeepAlives, []string{keepAlive}},
		{c.waitingCalls, maxWaitingCalls, []string{watch, lock}},
	} {
		tc.full.Force(tc.max)
		for _, method := range []string{put, status, lock, watch, keepAlive} {
			if err := call(method); errors.Is(err, rpctypes.ErrGRPCRequestTooManyRequests) != slices.Contains(tc.refused, method) {
				t.Errorf("while %v are refused, %s got %v", tc.refused, method, err)
			}
		}
		if tc.full.Release(tc.max); tc.full.Used() != 0 {
			t.Errorf("the limit of %v has %d left in use", tc.refused, tc.full.Used())
		}
	}
}
