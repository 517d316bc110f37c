package handover

import (
	"context"
	"errors"
	"fmt"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/server/internal/state/move"
)

// Fences is a member of the source.
type Fences interface {
	Alarms(context.Context) ([]*pb.AlarmMember, error)
	Lift(ctx context.Context, id uint64) error
}

func isOldFence(clusterID uint64, s move.State, alarm *pb.AlarmMember) bool {
	return alarm.Alarm == pb.AlarmType_CORRUPT && s.Lifts(clusterID, move.Fence(alarm.MemberID))
}

// LiftFences disarms the fences of the attempts that are over in state s. One may land
// long after its attempt was aborted.
func LiftFences(ctx context.Context, clusterID uint64, s move.State, m Fences) error {
	alarms, err := m.Alarms(ctx)
	for _, alarm := range alarms {
		if isOldFence(clusterID, s, alarm) {
			err = errors.Join(err, m.Lift(ctx, alarm.MemberID))
		}
	}
	return err
}

// CheckAlarms fails for any of the source's alarms that LiftFences would leave.
func CheckAlarms(clusterID uint64, s move.State, alarms []*pb.AlarmMember) error {
	for _, alarm := range alarms {
		if !isOldFence(clusterID, s, alarm) {
			return fmt.Errorf("the source has a %s alarm from member %x; find its cause, and run `etcdctl alarm disarm` there", alarm.Alarm, alarm.MemberID)
		}
	}
	return nil
}
