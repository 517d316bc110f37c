package closing

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"

	"github.com/rungkv/rung/modules/server/internal/state/move"
)

const (
	markTTL = 30 * 24 * time.Hour
	// A fence of an unknown cluster is recognized by an attempt number below maxAttempt. The
	// ID of a removed member is random, and so is unlikely to look like one.
	maxAttempt = 1 << 12
)

// ErrFinal says that the operator may have given up the way back.
var ErrFinal = errors.New("the move has been finalized")

// Traces is what a move has left on a source.
type Traces struct {
	// Begun says that a closing was in force or under way, and Closed that it had been
	// completed.
	Begun, Closed bool
	// ClusterID is that of the Rung that closed the source, or zero.
	ClusterID uint64
	// Final says that the move was finalized. It is also set if the source has a final fence
	// and no record, because a finalized move may have left it so.
	Final bool
	// Broken says that the source has a final fence, so the trail had ended.
	Broken bool
	// AuthOn says whether the open source has auth on.
	AuthOn bool

	// SourceID is the cluster ID of the source itself, and Revision its revision.
	SourceID uint64
	Revision int64
	// Fences are the move's alarms, and Alarms the source's own.
	Fences []move.Fence
	Alarms []*pb.AlarmMember
}

// Abandoned is what Abandon found, and did.
type Abandoned struct {
	// Traces are as they were once Rung had stopped.
	Traces
	// Renewed counts the leases that got their full time again.
	Renewed int
	// Marked says that the lease MarkID was left.
	Marked bool
	// Failures did not keep the source from being opened.
	Failures []error
}

// Inspect changes nothing. conn comes from Enter.
func Inspect(ctx context.Context, conn grpc.ClientConnInterface) (Traces, error) {
	_, traces, err := inspect(ctx, conn)
	return traces, err
}

func inspect(ctx context.Context, conn grpc.ClientConnInterface) (s *source, t Traces, err error) {
	if s, err = read(ctx, conn); err != nil {
		return nil, t, err
	}
	t.Begun, t.AuthOn = s.record != nil || slices.ContainsFunc(names(s.Users), ofClosing), s.Enabled
	if r := s.record; r != nil {
		t.ClusterID, t.Final, t.Closed = r.ClusterID, r.Final, r.seal != 0
		if r.Stage > lockedNobody {
			t.AuthOn = r.Rung.Enabled
		}
	}
	header, err := linearizedHeader(ctx, conn)
	if err != nil {
		return nil, t, err
	}
	t.SourceID, t.Revision = header.GetClusterId(), header.GetRevision()

	members, err := pb.NewClusterClient(conn).MemberList(ctx, new(pb.MemberListRequest))
	if err != nil {
		return nil, t, err
	}
	alarms, err := pb.NewMaintenanceClient(conn).Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_GET})
	if err != nil {
		return nil, t, err
	}
	for _, alarm := range alarms.Alarms {
		ofMember := slices.ContainsFunc(members.Members, func(m *pb.Member) bool { return m.ID == alarm.MemberID })
		if alarm.Alarm != pb.AlarmType_CORRUPT || ofMember || !isFence(alarm.MemberID, t.ClusterID) {
			t.Alarms = append(t.Alarms, alarm)
			continue
		}
		fence := move.Fence(alarm.MemberID)
		t.Fences = append(t.Fences, fence)
		if move.Attempt(fence) == math.MaxUint32 {
			t.Broken, t.Final = true, t.Final || fence != move.FinalFence(t.ClusterID)
		}
	}
	return s, t, nil
}

// linearizedHeader returns the header of a linearizable read, which also brings the member
// that answers up to date.
func linearizedHeader(ctx context.Context, conn grpc.ClientConnInterface) (*pb.ResponseHeader, error) {
	reply, err := pb.NewKVClient(conn).Range(ctx, &pb.RangeRequest{Key: []byte{0}, CountOnly: true})
	return reply.GetHeader(), err
}

// isFence reports whether an alarm's member ID is a fence of the cluster that is known,
// or has the shape of another's.
func isFence(id, known uint64) bool {
	attempt := move.Attempt(id)
	switch move.Fence(id) {
	case move.FenceOf(0, attempt):
		return false
	case move.FenceOf(known, attempt):
		return true
	default:
		return attempt > 0 && attempt < maxAttempt || attempt == math.MaxUint32
	}
}

// Abandon hands the source back to its clients without Rung, and may be repeated after
// a failure at any request. conn comes from Enter. Without force it returns ErrFinal
// for a move that was finalized.
func Abandon(ctx context.Context, conn grpc.ClientConnInterface, force bool) (done Abandoned, err error) {
	s, err := shutOutRung(ctx, conn, force, &done)
	if err != nil {
		return done, err
	}
	for _, fence := range done.Fences {
		lift := &pb.AlarmRequest{Action: pb.AlarmRequest_DEACTIVATE, Alarm: pb.AlarmType_CORRUPT, MemberID: uint64(fence)}
		if _, err := pb.NewMaintenanceClient(conn).Alarm(ctx, lift); err != nil {
			return done, fmt.Errorf("lift the fence %x: %w", uint64(fence), err)
		}
	}
	// The mark tells Rung that the source was abandoned, where Rung has no other sign. A
	// promoted Rung may have closed the source and stopped before it could record that, and
	// a Rung whose trail has broken cannot tell an opened source from a restored one by its
	// history.
	if !done.Closed || done.Final || done.Broken {
		if err := mark(ctx, conn); err != nil {
			done.Failures = append(done.Failures, fmt.Errorf("leave the lease that keeps a promoted Rung from closing the source: %w", err))
		} else {
			done.Marked = true
		}
	}

	// The first renewal carries the leases through the opening, which takes long if there
	// are many users. The second gives their holders the whole TTL to come back.
	corrupt := slices.ContainsFunc(done.Alarms, isCorrupt)
	if s.record != nil {
		_, _ = renewAll(ctx, conn, corrupt) // the second reports a failure
	}
	if err := s.restore(ctx); err != nil {
		return done, fmt.Errorf("restore the users: %w", err)
	}
	if done.Renewed, err = renewAll(ctx, conn, corrupt); err != nil {
		done.Failures = append(done.Failures, fmt.Errorf("renew the leases: %w", err))
	}
	if err := s.clean(ctx, Reserved); err != nil {
		return done, fmt.Errorf("delete Rung's users and roles: %w", err)
	}
	return done, nil
}

func isCorrupt(alarm *pb.AlarmMember) bool { return alarm.Alarm == pb.AlarmType_CORRUPT }

// shutOutRung deletes User, and returns the source as it is once Rung has had the time
// to notice. A repeat waits too, since the run before may have ended in that time.
func shutOutRung(ctx context.Context, conn grpc.ClientConnInterface, force bool, done *Abandoned) (s *source, err error) {
	for waits := range maxTries {
		if s, done.Traces, err = inspect(ctx, conn); err != nil {
			return nil, err
		}
		if done.Final && !force {
			return nil, ErrFinal
		}
		if !s.hasUser(User) && (waits > 0 || !done.Begun) {
			return s, nil
		}
		// Errors are ignored: renewing and marking here only cover the wait, and Abandon does
		// both again. They are skipped under a fence, which refuses the mark.
		if len(done.Fences) == 0 && !slices.ContainsFunc(done.Alarms, isCorrupt) {
			if _, _ = renewAll(ctx, conn, false); !done.Closed {
				_ = mark(ctx, conn)
			}
		}
		if err := s.change(ctx, func(next *directory) { delete(next.Users, User) }); err != nil {
			return nil, fmt.Errorf("delete the user %s: %w", User, err)
		}
		select {
		case <-time.After(Notice):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return nil, fmt.Errorf("a Rung keeps adding the user %s again; stop its members, or run rungctl move back there", User)
}

func mark(ctx context.Context, conn grpc.ClientConnInterface) error {
	_, err := pb.NewLeaseClient(conn).LeaseGrant(ctx, &pb.LeaseGrantRequest{ID: MarkID, TTL: int64(markTTL / time.Second)})
	if errors.Is(err, rpctypes.ErrGRPCLeaseExist) {
		return nil
	}
	return err
}
