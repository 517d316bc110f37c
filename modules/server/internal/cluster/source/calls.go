package source

import (
	"context"
	"errors"
	"io"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/server/internal/cluster/etcdcall"
)

// anyKey is for requests that are sent for their header or their error.
var anyKey = []byte{0}

// Range reads keys.
func (m *Member) Range(ctx context.Context, r *pb.RangeRequest) (*pb.RangeResponse, error) {
	return pb.NewKVClient(m).Range(ctx, r)
}

// Txn runs a transaction.
func (m *Member) Txn(ctx context.Context, r *pb.TxnRequest) (*pb.TxnResponse, error) {
	return pb.NewKVClient(m).Txn(ctx, r)
}

// Compact compacts the history, unless that has been done. A physical compaction has no
// timeout, because it returns only when the member has freed the space.
func (m *Member) Compact(ctx context.Context, request *pb.CompactionRequest) error {
	if !request.Physical {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, m.cfg.Timeout)
		defer cancel()
	}
	err := m.loggedIn(ctx, pb.KV_Compact_FullMethodName, func(ctx context.Context) error {
		_, err := pb.NewKVClient(m.conn).Compact(ctx, request)
		return err
	})
	if errors.Is(err, rpctypes.ErrGRPCCompacted) {
		return nil
	}
	return err
}

// Header returns the source's present revision, and leaves the member up to date.
func (m *Member) Header(ctx context.Context) (*pb.ResponseHeader, error) {
	reply, err := m.Range(ctx, &pb.RangeRequest{Key: anyKey, CountOnly: true})
	return reply.GetHeader(), err
}

// Status describes the member.
func (m *Member) Status(ctx context.Context) (*pb.StatusResponse, error) {
	return pb.NewMaintenanceClient(m).Status(ctx, new(pb.StatusRequest))
}

// Position is how far a cluster has come.
type Position struct {
	ClusterID uint64
	Revision  int64
	// Index is that of its Raft log, which a restore begins anew.
	Index uint64
}

// Position returns how far the source has come, and leaves the member up to date.
func (m *Member) Position(ctx context.Context) (Position, error) {
	header, err := m.Header(ctx)
	if err != nil {
		return Position{}, err
	}
	reply, err := m.Status(ctx)
	return Position{header.GetClusterId(), header.GetRevision(), reply.GetRaftIndex()}, err
}

// Members lists the source's members.
func (m *Member) Members(ctx context.Context) (*pb.MemberListResponse, error) {
	return pb.NewClusterClient(m).MemberList(ctx, new(pb.MemberListRequest))
}

// AuthStatus goes through the source's log, and crashes a member of etcd 3.4.
func (m *Member) AuthStatus(ctx context.Context) (*pb.AuthStatusResponse, error) {
	return pb.NewAuthClient(m).AuthStatus(ctx, new(pb.AuthStatusRequest))
}

// Roles returns the roles of a user.
func (m *Member) Roles(ctx context.Context, user string) ([]string, error) {
	reply, err := pb.NewAuthClient(m).UserGet(ctx, &pb.AuthUserGetRequest{Name: user})
	return reply.GetRoles(), err
}

// CheckRoot fails unless the login has the root role, or auth is off.
func (m *Member) CheckRoot(ctx context.Context) error {
	_, err := pb.NewAuthClient(m).UserList(ctx, new(pb.AuthUserListRequest))
	return err
}

// Alarms lists the raised alarms.
func (m *Member) Alarms(ctx context.Context) ([]*pb.AlarmMember, error) {
	reply, err := pb.NewMaintenanceClient(m).Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_GET})
	return reply.GetAlarms(), err
}

// Fence raises a CORRUPT alarm under a member ID. From its entry in the source's
// log on, no key or lease changes.
func (m *Member) Fence(ctx context.Context, id uint64) error {
	_, err := pb.NewMaintenanceClient(m).Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, Alarm: pb.AlarmType_CORRUPT, MemberID: id})
	return err
}

// Lift disarms what Fence raised.
func (m *Member) Lift(ctx context.Context, id uint64) error {
	return m.Disarm(ctx, &pb.AlarmMember{Alarm: pb.AlarmType_CORRUPT, MemberID: id})
}

// Download writes the member's snapshot to w. It has no timeout.
func (m *Member) Download(ctx context.Context, w io.Writer, progress func(done, total int64)) error {
	// A login is refused before the first byte.
	return m.loggedIn(ctx, pb.Maintenance_Snapshot_FullMethodName, func(ctx context.Context) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		stream, err := pb.NewMaintenanceClient(m.conn).Snapshot(ctx, new(pb.SnapshotRequest))
		if err != nil {
			return err
		}
		for done := int64(0); ; {
			reply, err := stream.Recv()
			switch {
			case errors.Is(err, io.EOF):
				return nil
			case done > 0 && etcdcall.NeedsLogin(err):
				return errors.New("the login ended during the download: " + Explain(err))
			case err != nil:
				return err
			}
			if _, err := w.Write(reply.Blob); err != nil {
				return err
			}
			done += int64(len(reply.Blob))
			progress(done, done+int64(reply.RemainingBytes))
		}
	})
}

// AcceptsOps reports whether the source takes a transaction of n operations. The
// one that it tries changes nothing.
func (m *Member) AcceptsOps(ctx context.Context, n int) (bool, error) {
	txn := new(pb.TxnRequest)
	for range n {
		txn.Compare = append(txn.Compare, &pb.Compare{Key: anyKey})
	}
	_, err := m.Txn(ctx, txn)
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
	_, err := m.Txn(ctx, &pb.TxnRequest{Compare: []*pb.Compare{padded}})
	if TooLarge(err) {
		return false, nil
	}
	return err == nil, err
}

// TooLarge reports whether the source, or gRPC before it, refused a message for its size.
func TooLarge(err error) bool {
	return errors.Is(err, rpctypes.ErrGRPCRequestTooLarge) ||
		status.Code(err) == codes.ResourceExhausted && !errors.Is(err, rpctypes.ErrGRPCNoSpace) && !errors.Is(err, rpctypes.ErrGRPCRequestTooManyRequests)
}

// Defragment gives the member's free space back to its file system. It has no timeout, and
// the member answers nothing else meanwhile.
func (m *Member) Defragment(ctx context.Context) error {
	return m.loggedIn(ctx, pb.Maintenance_Defragment_FullMethodName, func(ctx context.Context) error {
		_, err := pb.NewMaintenanceClient(m.conn).Defragment(ctx, new(pb.DefragmentRequest))
		return err
	})
}

// MoveLeader asks the leader to hand over to another member.
func (m *Member) MoveLeader(ctx context.Context, to uint64) error {
	_, err := pb.NewMaintenanceClient(m).MoveLeader(ctx, &pb.MoveLeaderRequest{TargetID: to})
	return err
}

// Disarm ends an alarm.
func (m *Member) Disarm(ctx context.Context, alarm *pb.AlarmMember) error {
	_, err := pb.NewMaintenanceClient(m).Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_DEACTIVATE, Alarm: alarm.Alarm, MemberID: alarm.MemberID})
	return err
}
