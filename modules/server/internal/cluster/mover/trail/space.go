package trail

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
)

// renewalPause is the time between renewals of all leases while no trail runs.
const renewalPause = 500 * time.Millisecond

// Renewer is a member of the source.
type Renewer interface {
	RenewAll(context.Context) (source.TTLs, error)
}

// KeepLeases renews every lease on the source until stop is called. It is for long work
// while no trail runs, since a lease that expired would take a revision.
func KeepLeases(ctx context.Context, m Renewer) (stop func()) {
	var renewing sync.WaitGroup
	ctx, cancel := context.WithCancel(ctx)
	renewing.Go(func() {
		for ctx.Err() == nil {
			_, _ = m.RenewAll(ctx) // the next trail finds any expiry
			_ = wake.Sleep(ctx, renewalPause)
		}
	})
	return func() { cancel(); renewing.Wait() }
}

// FullMember is a member of a source that has run out of space.
type FullMember interface {
	Renewer
	Status(context.Context) (*pb.StatusResponse, error)
	Compact(context.Context, *pb.CompactionRequest) error
	Defragment(context.Context) error
	MoveLeader(ctx context.Context, to uint64) error
	Alarms(context.Context) ([]*pb.AlarmMember, error)
	Disarm(context.Context, *pb.AlarmMember) error
}

// MakeRoom does for a closed source under NOSPACE what its operator no longer can. It
// compacts through the confirmed revision, defragments each member, and disarms the alarm.
// The leader hands over before its turn, since it renews no lease while it defragments.
func MakeRoom(ctx context.Context, members []FullMember, confirmed int64) error {
	var leader FullMember
	var followers []FullMember
	var successor uint64
	for _, m := range members {
		switch status, err := m.Status(ctx); {
		case err != nil:
			return err
		case status.Leader == status.GetHeader().GetMemberId():
			leader = m
		default:
			followers, successor = append(followers, m), status.GetHeader().GetMemberId()
		}
	}
	if leader == nil {
		return errors.New("no URL in --follow leads to the source's leader")
	}
	stop := KeepLeases(ctx, leader)
	defer func() { stop() }()
	if err := leader.Compact(ctx, &pb.CompactionRequest{Revision: confirmed, Physical: true}); err != nil {
		return err
	}
	for _, m := range followers {
		if err := m.Defragment(ctx); err != nil {
			return err
		}
	}
	if len(followers) > 0 {
		stop()
		stop = KeepLeases(ctx, followers[len(followers)-1])
		if err := leader.MoveLeader(ctx, successor); err != nil {
			return err
		}
	}
	if err := leader.Defragment(ctx); err != nil {
		return err
	}
	alarms, err := leader.Alarms(ctx)
	for _, alarm := range slices.DeleteFunc(alarms, func(a *pb.AlarmMember) bool { return a.Alarm != pb.AlarmType_NOSPACE }) {
		err = errors.Join(err, leader.Disarm(ctx, alarm))
	}
	return err
}
