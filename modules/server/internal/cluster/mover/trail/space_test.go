package trail_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/server/internal/cluster/mover/trail"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	st "github.com/rungkv/rung/modules/server/internal/cluster/source/sourcetest"
	"github.com/rungkv/rung/modules/server/internal/state/statetest"
)

// fullMember notes its calls. Member 1 leads.
type fullMember struct {
	id    uint64
	calls *[]string
}

func (m fullMember) note(call ...any) error {
	*m.calls = append(*m.calls, fmt.Sprint(m.id, call))
	return nil
}

func (m fullMember) Status(context.Context) (*pb.StatusResponse, error) {
	return &pb.StatusResponse{Header: &pb.ResponseHeader{MemberId: m.id}, Leader: 1}, nil
}

func (fullMember) Alarms(context.Context) ([]*pb.AlarmMember, error) {
	return []*pb.AlarmMember{{Alarm: pb.AlarmType_CORRUPT}, {Alarm: pb.AlarmType_NOSPACE}}, nil
}

func (fullMember) RenewAll(context.Context) (source.TTLs, error) { return source.TTLs{}, nil }
func (m fullMember) Compact(_ context.Context, r *pb.CompactionRequest) error {
	return m.note("compact", r.Revision)
}

func (m fullMember) MoveLeader(_ context.Context, to uint64) error { return m.note("hand over", to) }
func (m fullMember) Disarm(_ context.Context, a *pb.AlarmMember) error {
	return m.note("disarm", a.Alarm)
}

func (m fullMember) Defragment(context.Context) error {
	time.Sleep(time.Minute)
	return m.note("defragment")
}

func TestTheLeaderOfAFullSourceHandsOverBeforeItIsDefragmented(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls []string
		members := []trail.FullMember{fullMember{1, &calls}, fullMember{2, &calls}, fullMember{3, &calls}}
		st.Fails(t, trail.MakeRoom(t.Context(), members[1:], 7), "leader")
		statetest.Check(t, trail.MakeRoom(t.Context(), members, 7))
		want := []string{"1 [compact 7]", "2 [defragment]", "3 [defragment]", "1 [hand over 3]", "1 [defragment]", "1 [disarm NOSPACE]"}
		if !slices.Equal(calls, want) {
			t.Fatalf("the calls were %q, want %q", calls, want)
		}
	})
}
