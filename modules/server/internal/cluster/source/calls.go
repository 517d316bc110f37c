package source

import (
	"context"
	"errors"
	"io"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// anyKey is for requests that are sent for their header or their error.
var anyKey = []byte{0}

// Header returns the source's present revision, and leaves the member up to date.
func (m *Member) Header(ctx context.Context) (*pb.ResponseHeader, error) {
	reply, err := m.KV.Range(ctx, &pb.RangeRequest{Key: anyKey, CountOnly: true})
	return reply.GetHeader(), err
}

// Leases lists the leases that the member knows. etcd does not bring the member up
// to date first.
func (m *Member) Leases(ctx context.Context) ([]int64, error) {
	reply, err := m.Lease.LeaseLeases(ctx, new(pb.LeaseLeasesRequest))
	ids := make([]int64, len(reply.GetLeases()))
	for i, l := range reply.GetLeases() {
		ids[i] = l.ID
	}
	return ids, err
}

// Renew renews leases, and returns their granted times in seconds: zero for one
// that does not exist. etcd answers for a lease that has run out only once it has
// revoked it, which under a fence is never.
func (m *Member) Renew(ctx context.Context, ids []int64) (ttls []int64, err error) {
	if len(ids) == 0 {
		return nil, nil
	}
	err = m.loggedIn(ctx, func() error {
		ctx, cancel := context.WithCancel(ctx)
		stream, err := m.Lease.LeaseKeepAlive(ctx)
		if err != nil {
			cancel()
			return err
		}
		sent := make(chan struct{})
		defer func() { cancel(); <-sent }()
		go func() {
			defer close(sent)
			for _, id := range ids {
				if stream.Send(&pb.LeaseKeepAliveRequest{ID: id}) != nil {
					return // Recv gives the reason
				}
			}
		}()
		ttls = make([]int64, len(ids))
		for i := range ids {
			reply, err := stream.Recv()
			if err != nil {
				return err
			}
			ttls[i] = max(reply.TTL, 0)
		}
		return nil
	})
	return ttls, err
}

// Alarms lists the raised alarms.
func (m *Member) Alarms(ctx context.Context) ([]*pb.AlarmMember, error) {
	reply, err := m.Maintenance.Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_GET})
	return reply.GetAlarms(), err
}

// Fence raises a CORRUPT alarm under a member ID. From its entry in the source's
// log on, no key or lease changes.
func (m *Member) Fence(ctx context.Context, id uint64) error {
	_, err := m.Maintenance.Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, Alarm: pb.AlarmType_CORRUPT, MemberID: id})
	return err
}

// Lift disarms what Fence raised.
func (m *Member) Lift(ctx context.Context, id uint64) error {
	_, err := m.Maintenance.Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_DEACTIVATE, Alarm: pb.AlarmType_CORRUPT, MemberID: id})
	return err
}

// Download writes the member's snapshot to w.
func (m *Member) Download(ctx context.Context, w io.Writer, progress func(done, total int64)) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := m.Maintenance.Snapshot(ctx, new(pb.SnapshotRequest))
	if err != nil {
		return err
	}
	for done := int64(0); ; {
		reply, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if _, err := w.Write(reply.Blob); err != nil {
			return err
		}
		done += int64(len(reply.Blob))
		progress(done, done+int64(reply.RemainingBytes))
	}
}

// AcceptsOps reports whether the source takes a transaction of n operations. The
// one that it tries changes nothing.
func (m *Member) AcceptsOps(ctx context.Context, n int) (bool, error) {
	txn := new(pb.TxnRequest)
	for range n {
		txn.Compare = append(txn.Compare, &pb.Compare{Key: anyKey})
	}
	_, err := m.KV.Txn(ctx, txn)
	if errors.Is(err, rpctypes.ErrGRPCTooManyOps) {
		return false, nil
	}
	return err == nil, err
}

// AcceptsBytes reports whether the source takes a write of about n bytes. It tries a
// read, which stays out of the source's log, against the limit of gRPC's messages.
func (m *Member) AcceptsBytes(ctx context.Context, n int) (bool, error) {
	// etcd and Rung both put that limit this far above --max-request-bytes.
	const overhead = 512 << 10
	// A value is the one field that etcd leaves out when it logs a slow request.
	padded := &pb.Compare{Key: anyKey, Target: pb.Compare_VALUE, TargetUnion: &pb.Compare_Value{Value: make([]byte, n+overhead)}}
	_, err := m.KV.Txn(ctx, &pb.TxnRequest{Compare: []*pb.Compare{padded}})
	if TooLarge(err) {
		return false, nil
	}
	return err == nil, err
}

// TooLarge reports whether the source, or gRPC before it, refused a request for its size.
func TooLarge(err error) bool {
	return errors.Is(err, rpctypes.ErrGRPCRequestTooLarge) ||
		status.Code(err) == codes.ResourceExhausted && !errors.Is(err, rpctypes.ErrGRPCNoSpace) && !errors.Is(err, rpctypes.ErrGRPCRequestTooManyRequests)
}
