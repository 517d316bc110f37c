package api

import (
	"context"
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/statetest"
)

// following is a node that knows a leader, unless that is zero.
type following struct {
	Node
	leader consensus.ID
}

func (f following) Status() consensus.Status { return consensus.Status{Leader: f.leader} }

func TestABackupWithoutAQuorumIsCompleteOrNamesTheOfflineCommand(t *testing.T) {
	m := statetest.Found(t, release.Stamped().Version())
	m.AddVoter()
	m.Append(statetest.Put("only in the log", ""))
	service := &Maintenance{Backups: NewBackups(),
		Release: release.Stamped(), State: m.Parts, Machine: m.Machine, Dir: m.Dir, Log: m.Log, Node: following{},
		Barrier: func(context.Context) error { return rpctypes.ErrGRPCTimeout },
	}
	expectRefusal := func(when string) {
		if _, err := service.backupView(t.Context()); err == nil || !strings.Contains(err.Error(), "rung snapshot save --data-dir "+m.Dir.Path()) {
			t.Errorf("%s: got %v", when, err)
		}
	}

	view, err := service.backupView(t.Context())
	statetest.Check(t, err)
	saved := statetest.Content(t, view)
	statetest.Check(t, view.Close())
	if slices.Equal(saved, m.Content()) {
		t.Error("the backup and the member's own state are alike")
	}
	m.Apply()
	statetest.Equal(t, saved, m.Content())

	service.Node = following{leader: statetest.Peer}
	expectRefusal("behind a leader")

	service.Node = following{}
	for _, c := range []*recordpb.AuthCommand{
		{Op: &recordpb.AuthCommand_UserAdd{UserAdd: &pb.AuthUserAddRequest{Name: "root"}}},
		{Op: &recordpb.AuthCommand_UserGrantRole{UserGrantRole: &pb.AuthUserGrantRoleRequest{User: "root", Role: "root"}}},
		{Op: &recordpb.AuthCommand_Enable{Enable: new(pb.AuthEnableRequest)}},
	} {
		m.Append(&recordpb.Command{Op: &recordpb.Command_Auth{Auth: c}})
	}
	expectRefusal("with auth enabled only in the log")
}
