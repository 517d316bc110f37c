package gate

import (
	"testing"
	"testing/synctest"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/server/internal/cluster/closing"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	st "github.com/rungkv/rung/modules/server/internal/cluster/source/sourcetest"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/statetest"
)

func TestAMemberThatHasSeenAnAbandonDoesNotServeWhenItLosesTheSource(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, open := takeOver(t, true)
		f.run()
		f.admits(time.Second, nil)
		f.abandon()
		f.admits(closing.Notice, errOpened)
		f.Move.Source.Stop()
		f.admits(time.Minute, errOpened)
		f.Move.Source.Restore(open, st.ClusterID)
		if f.admits(time.Minute, errOpened); !f.StandsDown() {
			t.Fatal("the member does not stand down")
		}
	})
}

func TestALateRequestOfAClosingIsRefusedByASourceThatWasOpened(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, _ := takeOver(t, true)
		// This client knows a password that the source takes, beside the key.
		s := f.Move.Source
		s.Do(&pb.AuthUserChangePasswordRequest{Name: "root", Password: st.RootPassword})
		m := s.Connect(source.Config{User: "root", Key: f.Local.Key}).Usable(0)
		statetest.Check(t, m.CheckRoot(t.Context()))
		statetest.Check(t, m.KeyFirst().CheckRoot(t.Context()))

		arrive := s.Delay("UserAdd")
		_, err := pb.NewAuthClient(m.KeyFirst()).UserAdd(t.Context(), &pb.AuthUserAddRequest{Name: "late"})
		st.Fails(t, err, "lost")
		f.abandon()
		if arrive(); s.Node().Auth.View().User("late") != nil {
			t.Fatal("the request took effect")
		}
		statetest.Check(t, m.KeyFirst().CheckRoot(t.Context()))
	})
}

func TestAnAwaitedRestoreThatRefusesTheLoginIsNoAbandon(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, open := takeOver(t, true)
		s, m := f.Move.Source, f.Member()
		f.Node.Do(st.Put("a", "2"))
		f.Step(&recordpb.MoveCommand{Op: &recordpb.MoveCommand_Detach{Detach: "broken"}})
		f.Step(&recordpb.MoveCommand{Op: &recordpb.MoveCommand_AwaitRestore{AwaitRestore: true}})
		f.abandon()
		if finding := Look(t.Context(), f.Local.State(), m, true); finding != Abandoned {
			t.Fatalf("the finding for the former source is %d", finding)
		}

		s.Restore(open, st.ClusterID)
		s.Do(st.Put("a", "2"), &pb.AuthUserChangePasswordRequest{Name: "root", Password: "another"})
		time.Sleep(2 * time.Second)
		if finding := Look(t.Context(), f.Local.State(), m, true); finding != Unreachable {
			t.Fatalf("the finding for the restored source is %d", finding)
		}
	})
}
