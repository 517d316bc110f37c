package leaseservice

import (
	"context"
	"errors"
	"io"
	"slices"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/server/internal/cluster/leasekeeper/leasetest"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/lease"
)

// forbidden is a lease whose keys the client may not touch.
type forbidden int64

func (f forbidden) CheckLeaseRead(caller *recordpb.Caller, id int64, keys Keys) error {
	return f.CheckLeaseWrite(caller, id, keys)
}

func (f forbidden) CheckLeaseWrite(_ *recordpb.Caller, id int64, _ Keys) error {
	if id == int64(f) {
		return rpctypes.ErrGRPCPermissionDenied
	}
	return nil
}

func serve(c *leasetest.Cluster, m *leasetest.Member, permissions forbidden) *Service {
	return New(Config{
		Keeper: m.Keeper, Proposer: c, Barrier: c, MinTTL: 2, Permissions: permissions,
		Keys:        func(_ int64, visit func([]byte) bool) error { visit([]byte("key")); return nil },
		RequireUser: func(context.Context) (*recordpb.Caller, error) { return nil, nil },
		Header:      func() *pb.ResponseHeader { return &pb.ResponseHeader{} },
	})
}

func TestGrantAndRevoke(t *testing.T) {
	leasetest.Simulate(t, 0, func(t *testing.T, c *leasetest.Cluster) {
		ctx, s := t.Context(), serve(c, c.Follower(), 0)
		c.Grant(s.lastID.Load()+1, 5) // takes the ID that the member would choose
		short, err := s.LeaseGrant(ctx, &pb.LeaseGrantRequest{TTL: -3})
		if err != nil || short.ID <= 0 || short.TTL != 2 {
			t.Fatalf("got %v, %v; want a positive ID and the minimum TTL", short, err)
		}
		if _, err := s.LeaseGrant(ctx, &pb.LeaseGrantRequest{ID: short.ID}); !errors.Is(err, rpctypes.ErrGRPCLeaseExist) {
			t.Errorf("second grant: %v", err)
		}
		if _, err := s.LeaseGrant(ctx, &pb.LeaseGrantRequest{TTL: lease.MaxTTL + 1}); !errors.Is(err, rpctypes.ErrGRPCLeaseTTLTooLarge) {
			t.Errorf("overlong grant: %v", err)
		}
		for _, want := range []error{nil, rpctypes.ErrGRPCLeaseNotFound} {
			if _, err := s.LeaseRevoke(ctx, &pb.LeaseRevokeRequest{ID: short.ID}); !errors.Is(err, want) {
				t.Errorf("revoke: got %v, want %v", err, want)
			}
		}
	})
}

func TestTimeToLiveAndList(t *testing.T) {
	leasetest.Simulate(t, 0, func(t *testing.T, c *leasetest.Cluster) {
		ctx := t.Context()
		c.Grant(-7, lease.MaxTTL)
		c.Grant(1, 10)
		time.Sleep(2500 * time.Millisecond)
		for _, want := range []*pb.LeaseTimeToLiveResponse{
			{ID: 1, TTL: 7, GrantedTTL: 10, Keys: [][]byte{[]byte("key")}},
			{ID: -7, TTL: lease.MaxTTL - 3, GrantedTTL: lease.MaxTTL},
			{ID: 2, TTL: -1},
		} {
			want.Header = &pb.ResponseHeader{}
			got, err := serve(c, c.Follower(), 0).LeaseTimeToLive(ctx, &pb.LeaseTimeToLiveRequest{ID: want.ID, Keys: want.ID > 0})
			if err != nil || !proto.Equal(got, want) {
				t.Errorf("got %v, %v; want %v", got, err, want)
			}
		}
		list, err := serve(c, c.Members[0], 0).LeaseLeases(ctx, &pb.LeaseLeasesRequest{})
		if err != nil || len(list.Leases) != 2 || list.Leases[0].ID != 1 {
			t.Errorf("got %v, %v; want both leases, the shorter first", list, err)
		}

		if _, err := serve(c, c.Follower(), 1).LeaseLeases(ctx, &pb.LeaseLeasesRequest{}); !errors.Is(err, rpctypes.ErrGRPCPermissionDenied) {
			t.Errorf("list: %v", err)
		}
		if _, err := serve(c, c.Follower(), 1).LeaseTimeToLive(ctx, &pb.LeaseTimeToLiveRequest{ID: 1, Keys: true}); !errors.Is(err, rpctypes.ErrGRPCPermissionDenied) {
			t.Errorf("keys: %v", err)
		}
	})
}

// keepAliveStream, like gRPC's, has a Recv that ignores a derived context.
type keepAliveStream struct {
	grpc.ServerStream
	ctx      context.Context
	requests chan int64
	ttls     []int64
}

func newStream(ctx context.Context, ids ...int64) *keepAliveStream {
	s := &keepAliveStream{ctx: ctx, requests: make(chan int64, len(ids))}
	for _, id := range ids {
		s.requests <- id
	}
	return s
}

func (s *keepAliveStream) Context() context.Context { return s.ctx }

func (s *keepAliveStream) Recv() (*pb.LeaseKeepAliveRequest, error) {
	if id, open := <-s.requests; open {
		return &pb.LeaseKeepAliveRequest{ID: id}, nil
	}
	return nil, io.EOF
}

func (s *keepAliveStream) Send(resp *pb.LeaseKeepAliveResponse) error {
	s.ttls = append(s.ttls, resp.TTL)
	return nil
}

func TestKeepAliveAnswersInOrder(t *testing.T) {
	leasetest.Simulate(t, 0, func(t *testing.T, c *leasetest.Cluster) {
		c.Grant(1, 10)
		c.Grant(2, 20)
		for _, test := range []struct {
			forbidden forbidden
			ttls      []int64
			err       error
		}{
			{0, []int64{20, 0, 10, 20}, nil},
			{1, []int64{20, 0}, rpctypes.ErrGRPCPermissionDenied},
		} {
			stream := newStream(t.Context(), 2, 3, 1, 2)
			close(stream.requests)
			if err := serve(c, c.Follower(), test.forbidden).LeaseKeepAlive(stream); !errors.Is(err, test.err) || !slices.Equal(stream.ttls, test.ttls) {
				t.Errorf("got %v, %v; want %v, %v", stream.ttls, err, test.ttls, test.err)
			}
		}
	})
}

func TestKeepAliveEndsWithTheCause(t *testing.T) {
	leasetest.Simulate(t, 0, func(t *testing.T, c *leasetest.Cluster) {
		c.Elect(0)
		for _, waiting := range [][]int64{nil, {1}} {
			ctx, cancel := context.WithTimeoutCause(t.Context(), time.Second, rpctypes.ErrGRPCStopped)
			stream := newStream(ctx, waiting...)
			if err := serve(c, c.Follower(), 0).LeaseKeepAlive(stream); !errors.Is(err, rpctypes.ErrGRPCStopped) {
				t.Errorf("with %v waiting: %v", waiting, err)
			}
			close(stream.requests)
			cancel()
		}
	})
}

func TestMinTTL(t *testing.T) {
	for election, want := range map[time.Duration]int64{time.Second: 2, 500 * time.Millisecond: 1, 700 * time.Millisecond: 1, 5 * time.Second: 8} {
		if got := MinTTL(100*time.Millisecond, election); got != want {
			t.Errorf("election %v: got %d, want %d", election, got, want)
		}
	}
}

func TestKeepAliveKeepsTheOrderOfManyBatches(t *testing.T) {
	leasetest.Simulate(t, 0, func(t *testing.T, c *leasetest.Cluster) {
		c.Grant(1, 10)
		c.Grant(2, 20)
		c.KeepApplyBusy(time.Second) // so that requests pile up
		stream := newStream(t.Context(), slices.Repeat([]int64{1, 2, 2}, 1000)...)
		close(stream.requests)
		if err := serve(c, c.Follower(), 0).LeaseKeepAlive(stream); err != nil || !slices.Equal(stream.ttls, slices.Repeat([]int64{10, 20, 20}, 1000)) {
			t.Errorf("got %d answers and %v", len(stream.ttls), err)
		}
	})
}
