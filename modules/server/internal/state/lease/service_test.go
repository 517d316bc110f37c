package lease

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

	"github.com/rungkv/rung/modules/server/internal/disk/backendtest"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/layout"
)

func TestGrantAndRevoke(t *testing.T) {
	simulate(t, 0, func(t *testing.T, c *cluster) {
		ctx, s := t.Context(), c.follower()
		c.grant(s.lastID.Load()+1, 5) // takes the ID that the member would choose
		short, err := s.LeaseGrant(ctx, &pb.LeaseGrantRequest{TTL: -3})
		if err != nil || short.ID <= 0 || short.TTL != 2 {
			t.Fatalf("got %v, %v; want a positive ID and the minimum TTL", short, err)
		}
		if _, err := s.LeaseGrant(ctx, &pb.LeaseGrantRequest{ID: short.ID}); !errors.Is(err, rpctypes.ErrGRPCLeaseExist) {
			t.Errorf("second grant: %v", err)
		}
		if _, err := s.LeaseGrant(ctx, &pb.LeaseGrantRequest{TTL: MaxTTL + 1}); !errors.Is(err, rpctypes.ErrGRPCLeaseTTLTooLarge) {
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
	simulate(t, 0, func(t *testing.T, c *cluster) {
		ctx := t.Context()
		c.grant(-7, MaxTTL)
		c.grant(1, 10)
		time.Sleep(2500 * time.Millisecond)
		for _, want := range []*pb.LeaseTimeToLiveResponse{
			{ID: 1, TTL: 7, GrantedTTL: 10, Keys: [][]byte{[]byte("key")}},
			{ID: -7, TTL: MaxTTL - 3, GrantedTTL: MaxTTL},
			{ID: 2, TTL: -1},
		} {
			want.Header = &pb.ResponseHeader{}
			got, err := c.follower().LeaseTimeToLive(ctx, &pb.LeaseTimeToLiveRequest{ID: want.ID, Keys: want.ID > 0})
			if err != nil || !proto.Equal(got, want) {
				t.Errorf("got %v, %v; want %v", got, err, want)
			}
		}
		list, err := c.members[0].LeaseLeases(ctx, &pb.LeaseLeasesRequest{})
		if err != nil || len(list.Leases) != 2 || list.Leases[0].ID != 1 {
			t.Errorf("got %v, %v; want both leases, the shorter first", list, err)
		}

		set(c, &c.forbidden, 1)
		if _, err := c.follower().LeaseLeases(ctx, &pb.LeaseLeasesRequest{}); !errors.Is(err, rpctypes.ErrGRPCPermissionDenied) {
			t.Errorf("list: %v", err)
		}
		if _, err := c.follower().LeaseTimeToLive(ctx, &pb.LeaseTimeToLiveRequest{ID: 1, Keys: true}); !errors.Is(err, rpctypes.ErrGRPCPermissionDenied) {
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
	simulate(t, 0, func(t *testing.T, c *cluster) {
		c.grant(1, 10)
		c.grant(2, 20)
		for _, test := range []struct {
			forbidden int64
			ttls      []int64
			err       error
		}{
			{0, []int64{20, 0, 10, 20}, nil},
			{1, []int64{20, 0}, rpctypes.ErrGRPCPermissionDenied},
		} {
			set(c, &c.forbidden, test.forbidden)
			stream := newStream(t.Context(), 2, 3, 1, 2)
			close(stream.requests)
			if err := c.follower().LeaseKeepAlive(stream); !errors.Is(err, test.err) || !slices.Equal(stream.ttls, test.ttls) {
				t.Errorf("got %v, %v; want %v, %v", stream.ttls, err, test.ttls, test.err)
			}
		}
	})
}

func TestKeepAliveEndsWithTheCause(t *testing.T) {
	simulate(t, 0, func(t *testing.T, c *cluster) {
		c.elect(0)
		for _, waiting := range [][]int64{nil, {1}} {
			ctx, cancel := context.WithTimeoutCause(t.Context(), time.Second, rpctypes.ErrGRPCStopped)
			stream := newStream(ctx, waiting...)
			if err := c.follower().LeaseKeepAlive(stream); !errors.Is(err, rpctypes.ErrGRPCStopped) {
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

func TestBackupAndRewrite(t *testing.T) {
	b, err := backendtest.New().Batch()
	must(t, err)
	defer b.Discard()
	export := func() (records []Record) {
		must(t, Export(b, func(r Record) error { records = append(records, r); return nil }))
		return records
	}
	want := []Record{{ID: 1, TTL: 10}, {ID: -1, TTL: MaxTTL}}
	for _, record := range want {
		must(t, Import(b, record))
	}
	if got := export(); !slices.Equal(got, want) {
		t.Errorf("exported %v, want %v", got, want)
	}
	if Import(b, Record{TTL: 5}) == nil || Import(b, Record{ID: 2, TTL: MaxTTL + 1}) == nil {
		t.Error("imported an invalid lease")
	}

	must(t, putRow(b, &recordpb.Lease{Id: 1, Ttl: 10, TimeLeft: 4000}))
	for _, wantChanged := range []bool{true, false} {
		value, _, err := b.Get(layout.Leases, rowKey(1))
		must(t, err)
		value, changed, err := DropTimeLeft(value)
		if err != nil || changed != wantChanged {
			t.Fatalf("changed = %v, %v; want %v", changed, err, wantChanged)
		}
		must(t, b.Put(layout.Leases, rowKey(1), value))
	}
	if got := export()[0]; got != (Record{ID: 1, TTL: 10}) {
		t.Errorf("after the rewrite: %v", got)
	}

	must(t, b.Put(layout.Leases, rowKey(1), []byte{0xff}))
	if NewTable().Load(b) == nil {
		t.Error("loaded a damaged row")
	}
}
