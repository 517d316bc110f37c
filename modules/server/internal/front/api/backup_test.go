package api

import (
	"context"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/alarm"
	"github.com/rungkv/rung/modules/server/internal/state/statetest"
)

// following is a node that knows a leader, unless that is zero.
type following struct {
	Node
	leader consensus.ID
}

func (f following) Status() consensus.Status { return consensus.Status{Leader: f.leader} }

func TestABackupIsWholeOrNamesTheOfflineCommand(t *testing.T) {
	m := statetest.Found(t, release.Stamped().Version())
	m.AddVoter()
	var unconfirmed error
	service := &Maintenance{
		State: m.Parts, Machine: m.Machine, Dir: m.Dir, Node: following{}, Headers: Headers{Member: m.Dir.Stamp().MemberID},
		Barrier: func(context.Context) error { return unconfirmed },
	}
	expectRefusal := func(when string) {
		if _, err := service.backupView(t.Context()); err == nil || !strings.Contains(err.Error(), "--data-dir "+m.Dir.Path()) {
			t.Errorf("%s: got %v", when, err)
		}
	}

	unconfirmed = rpctypes.ErrGRPCTimeout
	expectRefusal("with no leader")
	service.Node = following{leader: statetest.Peer}
	expectRefusal("behind a leader")

	unconfirmed = nil
	m.Apply(alarm.Raise(statetest.Peer, pb.AlarmType_CORRUPT))
	view, err := service.backupView(t.Context())
	statetest.Check(t, err)
	statetest.Check(t, view.Close())
	m.Apply(alarm.Raise(m.Dir.Stamp().MemberID, pb.AlarmType_CORRUPT))
	expectRefusal("with an alarm about itself")
}
