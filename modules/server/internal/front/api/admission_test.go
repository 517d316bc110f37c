package api

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/rungkv/rung/modules/server/internal/cluster/proposer"
)

func requiringLeader(ctx context.Context) context.Context {
	return metadata.NewIncomingContext(ctx, metadata.Pairs(rpctypes.MetadataRequireLeaderKey, rpctypes.MetadataHasLeader))
}

func newAdmission(draining context.Context) *Admission {
	a := &Admission{Leadership: new(proposer.Leadership), Election: time.Second, IsLearner: func() bool { return false }, Capacity: NewCapacity(), Draining: draining}
	a.Leadership.OnLeader(1, 1)
	return a
}

func TestACallThatRequiresALeaderWaitsOutAHandover(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newAdmission(t.Context())
		call := func(ctx context.Context) error {
			_, err := a.Unary(ctx, nil, new(grpc.UnaryServerInfo), func(context.Context, any) (any, error) { return new(pb.PutResponse), nil })
			return err
		}
		a.Leadership.OnLeader(0, 2)
		time.AfterFunc(a.Election/2, func() { a.Leadership.OnLeader(2, 2) })
		if err := call(requiringLeader(t.Context())); err != nil {
			t.Fatalf("during a handover: %v", err)
		}
		a.Leadership.OnLeader(0, 3)
		if err := call(requiringLeader(t.Context())); !errors.Is(err, rpctypes.ErrGRPCNoLeader) {
			t.Fatalf("with no leader: %v", err)
		}
		if err := call(t.Context()); err != nil {
			t.Fatalf("a call that requires none: %v", err)
		}
	})
}

func TestWhatEndsAWatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		draining, drain := context.WithCancel(t.Context())
		a := newAdmission(draining)
		watch := func(ctx context.Context) chan error {
			ended := make(chan error, 1)
			go func() {
				ended <- a.Stream(nil, boundedStream{ctx: ctx}, &grpc.StreamServerInfo{FullMethod: pb.Watch_Watch_FullMethodName},
					func(_ any, stream grpc.ServerStream) error {
						<-stream.Context().Done()
						return context.Cause(stream.Context())
					})
			}()
			synctest.Wait()
			return ended
		}
		strict, lenient := watch(requiringLeader(t.Context())), watch(t.Context())

		a.Leadership.OnLeader(0, 2)
		if err := <-strict; !errors.Is(err, rpctypes.ErrGRPCNoLeader) || len(lenient) > 0 {
			t.Fatalf("losing the leader gave %v, and ended %d others", err, len(lenient))
		}
		drain()
		if err := <-lenient; !errors.Is(err, rpctypes.ErrGRPCStopped) {
			t.Fatalf("a drain gave %v", err)
		}
	})
}
