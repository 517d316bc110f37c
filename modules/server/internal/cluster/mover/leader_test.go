package mover

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/modules/server/internal/cluster/closing"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/users"
	"github.com/rungkv/rung/modules/server/internal/cluster/proposer"
	st "github.com/rungkv/rung/modules/server/internal/cluster/source/sourcetest"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/move"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
	"github.com/rungkv/rung/modules/server/internal/state/statetest"
)

// noPeers is the transport of a cluster of one member.
type noPeers struct{ consensus.Transport }

func (noPeers) Serve(consensus.Handler) func() { return func() {} }

// fixture is the agent of a member that leads.
type fixture struct {
	*st.Move
	*Agent
	t *testing.T
}

func lead(t *testing.T, m *st.Move) fixture {
	leadership := new(proposer.Leadership)
	leadership.OnLeader(m.Local.Self, 1)
	a := New(Config{
		Local: m.Local, Source: m.Client, Leadership: leadership, Transport: noPeers{}, Scratch: m.Seeder.Scratch,
		Fail: func(err error) { t.Error(err) },
	})
	st.Run(t, func(ctx context.Context) error { a.Run(ctx); return nil })
	time.Sleep(time.Second)
	return fixture{m, a, t}
}

// takeOver returns a cluster that has closed a source with auth on and the user ada.
func takeOver(t *testing.T) *st.Move {
	s := st.New(t, st.Version)
	s.Do(&pb.AuthUserAddRequest{Name: "ada"})
	s.EnableAuth()
	m := st.Follow(s)
	m.TakeOver(func() {
		statetest.Check(t, users.NewKeeper(m.Local).Close(t.Context(), m.Member(), users.Closing{Key: st.Key, Copied: true}))
	})
	return m
}

func (f fixture) reaches(phase move.Phase) {
	f.t.Helper()
	st.Await(f.t, phase.String(), func() bool { return f.Local.State().Phase == phase })
}

func (f fixture) reports(text string) {
	f.t.Helper()
	st.Await(f.t, "the problem "+text, func() bool { return strings.Contains(strings.Join(f.Status(f.t.Context()).Problems, "\n"), text) })
}

func (f fixture) blockers(step admin.MoveStep, force bool) string {
	f.t.Helper()
	report, err := f.Peers.Step(f.t.Context(), admin.MoveRequest{Step: step, Force: force})
	statetest.Check(f.t, err)
	return strings.Join(report.Blockers, "\n")
}

// abandon opens the source behind the back of the agent.
func abandon(t *testing.T, m *st.Move) {
	t.Helper()
	_, err := closing.Open(t.Context(), m.Member(), m.Local.ID, "", 0)
	statetest.Check(t, err)
}

func TestTheStatusNamesAnAlarmOfTheSource(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := lead(t, st.Follow(st.New(t, st.Version)))
		f.Source.Do(&pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, Alarm: pb.AlarmType_NOSPACE, MemberID: 1})
		f.reports("the source has a NOSPACE alarm")
		f.Source.Do(&pb.AlarmRequest{Action: pb.AlarmRequest_DEACTIVATE, Alarm: pb.AlarmType_NOSPACE, MemberID: 1})
		st.Await(t, "the end of the problem", func() bool { return len(f.Status(t.Context()).Problems) == 0 })
	})
}

func TestAUserThatWasRecordedStaysDeletedAfterAnAbandon(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := lead(t, takeOver(t))
		f.Node.Do(&pb.AuthUserDeleteRequest{Name: "ada"})
		if f.Peers.RecordUsers(t.Context()); f.Source.Node().Auth.View().User("ada") != nil {
			t.Fatal("the closed source still has the user")
		}
		abandon(t, f.Move)
		f.reaches(move.Abandoned)
		if lines, err := f.UserDifferences(t.Context()); err != nil || len(lines) > 0 {
			t.Fatalf("the users differ by %q (%v)", lines, err)
		}
	})
}

func TestChangesToUsersThatAnAbandonedSourceLacksAreListed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := takeOver(t)
		m.Node.Do(&pb.AuthUserDeleteRequest{Name: "ada"})
		abandon(t, m)
		f := lead(t, m)
		f.reaches(move.Abandoned)
		if lines, err := f.UserDifferences(t.Context()); err != nil || !slices.Equal(lines, []string{`user delete "ada"`}) {
			t.Fatalf("the users differ by %q (%v)", lines, err)
		}
	})
}

func TestTheStatusTellsOfASourceThatAFinalizedMoveLeavesOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := takeOver(t)
		abandon(t, m)
		m.Source.Stop()
		f := lead(t, m)
		if blockers := f.blockers(admin.MoveFinalize, true); blockers != "" {
			t.Fatal(blockers)
		}
		f.Source.Start()
		if f.reports("has been left open"); f.Source.Node().Auth.View().User(closing.User) != nil {
			t.Fatal("the source was closed again")
		}
	})
}

func TestAClusterThatWasForcedAnewKnowsItsClosing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := takeOver(t)
		m.Local.ID++
		m.Node.Do(&pb.AuthUserDeleteRequest{Name: "ada"})
		f := lead(t, m)
		time.Sleep(time.Minute)
		if s := f.Status(t.Context()); len(s.Problems) > 0 || !s.Closed || f.Source.Node().Auth.View().User("ada") != nil {
			t.Fatalf("the status is %+v, and the source has %q", s, f.Source.Node().Auth.View().UserNames())
		}
	})
}

func TestARestoreIsNotAwaitedThatWouldRefuseThisCluster(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := lead(t, takeOver(t))
		f.Step(&recordpb.MoveCommand{Op: &recordpb.MoveCommand_Detach{Detach: "broken"}})
		f.Node.Do(&pb.AuthUserChangePasswordRequest{Name: "root", Password: "another"})
		if blockers := f.blockers(admin.MoveReseed, false); !strings.Contains(blockers, "--follow-password-file") {
			t.Fatalf("the blockers are %q", blockers)
		}
		f.Node.Do(&pb.AuthUserChangePasswordRequest{Name: "root", Password: st.RootPassword})
		if blockers := f.blockers(admin.MoveReseed, false); blockers != "" {
			t.Fatal(blockers)
		}
	})
}

func TestASourceThatIsRestoredAndRefusesTheLoginOnlyEndsTheTrail(t *testing.T) {
	// An idle trail has the backup's revision, so only the index shows the restore.
	for _, writes := range []int{0, 1} {
		synctest.Test(t, func(t *testing.T) {
			m := takeOver(t)
			other := st.New(t, st.Version)
			other.EnableAuth()
			other.Do(&pb.AuthUserChangePasswordRequest{Name: "root", Password: "former"})
			f := lead(t, m)
			for range writes {
				f.Node.Do(st.Put("a", "1"))
			}
			st.Await(t, "the replay", func() bool { return f.Local.State().Trailed == f.Local.Revision() })

			f.Source.Restore(other.Backup(), st.ClusterID)
			f.reaches(move.Detached)
			f.reports("restore from a backup")
			// Its clients take it past all that showed the restore.
			for range 200 {
				f.Source.Do(&pb.AuthUserChangePasswordRequest{Name: "root", HashedPassword: "aGFzaA=="}, st.Put("b", "1"))
			}
			time.Sleep(time.Minute)
			if err := f.Gate.Admit(t.Context()); err != nil || f.Local.State().Phase != move.Detached {
				t.Fatalf("after %d writes the phase is %s, and requests get %v", writes, f.Local.State().Phase, err)
			}
		})
	}
}

func TestAnAbandonIsNoticedInTimeOnASourceThatWasRestoredAndClosedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := takeOver(t)
		other := st.New(t, st.Version)
		other.EnableAuth()
		other.Do(st.Put("b", "1"))
		f := lead(t, m)
		f.Node.Do(st.Put("a", "1"), st.Put("a", "2"), st.Put("a", "3"))
		st.Await(t, "the replay", func() bool { return f.Local.State().Trailed == f.Local.Revision() })
		former := f.Local.State().Source

		f.Source.Restore(other.Backup(), st.ClusterID)
		st.Await(t, "the new closing", func() bool { return f.Local.State().Source != former })
		time.Sleep(time.Minute)
		statetest.Check(t, f.Gate.Admit(t.Context()))

		// This is the first step of an abandon. The source refuses every login until the last.
		_, err := pb.NewAuthClient(f.Member().WithKey(f.Local.State().Key)).UserDelete(t.Context(), &pb.AuthUserDeleteRequest{Name: closing.User})
		statetest.Check(t, err)
		if time.Sleep(closing.Notice); f.Gate.Admit(t.Context()) == nil {
			t.Fatalf("the cluster serves in the phase %s", f.Local.State().Phase)
		}
	})
}

func TestAReservedNameOnTheSourceBlocksACutOver(t *testing.T) {
	for _, name := range []string{"rung-move", "rung-move:ada", "rung-move-as-ada", "rung-move-record-1", "rung-move-rescue", "rung-move-revision"} {
		for kind, change := range map[string][2]proto.Message{
			"user": {&pb.AuthUserAddRequest{Name: name}, &pb.AuthUserDeleteRequest{Name: name}},
			"role": {&pb.AuthRoleAddRequest{Name: name}, &pb.AuthRoleDeleteRequest{Role: name}},
		} {
			synctest.Test(t, func(t *testing.T) {
				f := lead(t, st.Follow(st.New(t, st.Version)))
				f.Source.Do(change[0])
				if blockers := f.blockers(admin.MoveCutover, true); !strings.Contains(blockers, fmt.Sprintf("the %s %q", kind, name)) {
					t.Fatalf("with the %s %s, the blockers are %q", kind, name, blockers)
				}
				f.Source.Do(change[1])
				if blockers := f.blockers(admin.MoveCutover, true); blockers != "" {
					t.Fatal(blockers)
				}
			})
		}
	}
}

func TestAFailureToMakeRoomIsNotRepeatedAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		m := takeOver(t)
		m.Local.Logger = slog.New(slog.NewTextHandler(&log, nil))
		var full func(func() error) error
		full = func(func() error) error { m.Source.OnNext("Txn", full); return rpctypes.ErrGRPCNoSpace }
		m.Source.OnNext("Txn", full)
		m.Node.Do(st.Put("a", "1"))
		t.Cleanup(func() {
			if n := strings.Count(log.String(), "level=WARN"); n > 2 {
				t.Errorf("%d warnings were logged", n)
			}
		})
		// The test's source does not defragment.
		f := lead(t, m)
		f.reports("making room has failed")
		if time.Sleep(roomInterval / 2); f.Source.Calls("Compact") != 1 {
			t.Fatalf("the source was compacted %d times", f.Source.Calls("Compact"))
		}
	})
}

func TestAStandbySeedsAgainWhenItsSourceHasJumped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		origin, s := st.New(t, st.Version), st.New(t, st.Version)
		origin.Do(st.Put("a", "1"))
		first, n := st.NewMove(origin), s.Node()
		first.Node, first.Local.Parts, first.Local.Machine, first.Local.Proposer = n, n.Parts, n.Machine, n
		statetest.Check(t, first.Seed())

		f := lead(t, st.Follow(s))
		first.Step(&recordpb.MoveCommand{Op: &recordpb.MoveCommand_Promote{Promote: mvcc.FixedJump}})
		st.Await(t, "the new copy", func() bool { return f.Local.Revision() == n.Keys.Revision() })
		f.reaches(move.Following)
		s.Do(st.Put("a", "2"))
		st.Await(t, "the next write", func() bool { return f.Local.Revision() == n.Keys.Revision() })
	})
}
