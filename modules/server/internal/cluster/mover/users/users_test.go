package users_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/server/internal/cluster/closing"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/users"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	st "github.com/rungkv/rung/modules/server/internal/cluster/source/sourcetest"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/auth"
	"github.com/rungkv/rung/modules/server/internal/state/backup"
	"github.com/rungkv/rung/modules/server/internal/state/statetest"
)

// fixture follows a source that has auth on, and the user ada with the role app.
type fixture struct {
	*st.Move
	*users.Keeper
	t      *testing.T
	member *source.Member
}

func newFixture(t *testing.T) fixture {
	s := st.New(t, st.Version)
	s.Do(&pb.AuthRoleAddRequest{Name: "app"}, &pb.AuthUserAddRequest{Name: "ada", Password: "pw"}, &pb.AuthUserGrantRoleRequest{User: "ada", Role: "app"})
	s.EnableAuth()
	m := st.Follow(s)
	return fixture{m, users.NewKeeper(m.Local), t, m.Member()}
}

// confirm calls meanwhile once a snapshot has been read.
func (f fixture) confirm(meanwhile func()) error {
	return f.Confirm(f.t.Context(), f.member, func(ctx context.Context) (listed auth.State, err error) {
		defer meanwhile()
		err = f.Seeder.Scratch.WithSnapshot(ctx, f.member, func(int64, int64) {}, func(r *backup.Reader) error {
			listed, err = r.Auth(ctx)
			return err
		})
		return listed, err
	})
}

func (f fixture) change(caller string, request proto.Message) error {
	c := st.Command(request)
	c.Caller = &recordpb.Caller{User: caller, Revision: f.Node.Auth.View().Revision()}
	return f.Change(f.t.Context(), f.member, users.Credentials{User: auth.Root, Password: st.RootPassword}, c)
}

func (f fixture) adaHasHerRole() bool {
	return slices.Contains(f.Node.Auth.View().User("ada").GetRoles(), "app")
}

var revokeAda = &pb.AuthUserRevokeRoleRequest{Name: "ada", Role: "app"}

func TestWhatTheAPIExplainsIsCopiedBeforeASnapshotConfirmsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		f.Source.Do(revokeAda, &pb.AuthUserAddRequest{Name: "bob", Password: "pw"})
		statetest.Check(t, f.Copy(t.Context(), f.member))
		if bob := f.Node.Auth.View().User("bob"); f.adaHasHerRole() || bob == nil || len(bob.PasswordHash) > 0 || !f.Local.State().PasswordsUnchecked {
			t.Fatalf("the copy has %q, in the state %+v", f.Node.Content(), f.Local.State())
		}
		statetest.Check(t, f.confirm(func() {}))
		f.Equal()
		statetest.Check(t, f.confirm(func() { t.Error("a copy that is confirmed took another snapshot") }))
	})
}

func TestAChangedPasswordNeedsASnapshot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		before := f.Node.Content()
		f.Source.Do(&pb.AuthRoleAddRequest{Name: "other"}, &pb.AuthUserChangePasswordRequest{Name: "ada", Password: "new"})
		if err := f.Copy(t.Context(), f.member); !errors.Is(err, users.ErrNeedsSnapshot) || len(f.SnapshotWanted) == 0 {
			t.Fatalf("got %v", err)
		}
		if err := f.change(auth.Root, revokeAda); !errors.Is(err, users.ErrLater) || f.Source.Calls("UserRevokeRole") > 0 {
			t.Fatalf("a change got %v", err)
		}
		statetest.Equal(t, f.Node.Content(), before)
		statetest.Check(t, f.confirm(func() {}))
		f.Equal()
	})
}

func TestALateSnapshotGivesNoRightBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		f.Source.Do(&pb.AuthRoleAddRequest{Name: "other"})
		err := f.confirm(func() { statetest.Check(t, f.change(auth.Root, revokeAda)) })
		if st.Fails(t, err, "the move has gone on"); f.adaHasHerRole() {
			t.Fatal("ada has her role again")
		}
	})
}

func TestAClientsChangesReachBothSidesWithoutASnapshot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		for _, request := range []proto.Message{
			&pb.AuthUserAddRequest{Name: "bob", Password: "pw"},
			&pb.AuthUserChangePasswordRequest{Name: "ada", Password: "new"},
			&pb.AuthUserGrantRoleRequest{User: "ada", Role: "app"},
			&pb.AuthRoleDeleteRequest{Role: "app"},
			new(pb.AuthDisableRequest), new(pb.AuthDisableRequest), new(pb.AuthEnableRequest),
		} {
			statetest.Check(t, f.change(auth.Root, request))
			if f.Equal(); len(f.SnapshotWanted) > 0 {
				t.Fatalf("%T asks for a snapshot", request)
			}
		}
	})
}

func TestAChangeThatFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		before := f.Source.Node().Content()
		st.Fails(t, f.change("ada", &pb.AuthUserGrantRoleRequest{User: "ada", Role: auth.Root}), "permission denied")
		st.Fails(t, f.change(auth.Root, &pb.AuthUserChangePasswordRequest{Name: auth.Root, Password: "new"}), "--follow-password-file")
		if err := f.change(auth.Root, &pb.AuthUserDeleteRequest{Name: "nobody"}); !errors.Is(err, rpctypes.ErrGRPCUserNotFound) {
			t.Fatalf("the source's answer became %v", err)
		}
		statetest.Equal(t, f.Source.Node().Content(), before)

		// ErrLater would have the call repeated.
		f.Source.LoseAnswer("UserRevokeRole")
		st.Fails(t, f.change(auth.Root, revokeAda), "lost")
		statetest.Check(t, f.Copy(t.Context(), f.member))
		f.Equal()
	})
}

func TestAProxyHasTheRolesAndStaysOutOfTheCopy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		// The keeper of a later term does not know the password.
		for _, k := range []*users.Keeper{f.Keeper, f.Keeper, users.NewKeeper(f.Local)} {
			proxy, err := k.Proxy(t.Context(), f.member, []string{"app"})
			statetest.Check(t, err)
			_, err = f.member.As(proxy.User, proxy.Password).Header(t.Context())
			st.Fails(t, err, "permission denied")
			ours, theirs := f.Node.Auth.View(), f.Source.Node().Auth.View()
			if !slices.Equal(theirs.User(proxy.User).GetRoles(), []string{"app"}) || ours.User(proxy.User) != nil || ours.Revision() != theirs.Revision() {
				t.Fatalf("the source has %q, and the copy %q", f.Source.Node().Content(), f.Node.Content())
			}
		}
	})
}

func TestTheClosedSourceFollowsThisClusterButForRemovals(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		closeSource := func(copied bool) {
			t.Helper()
			statetest.Check(t, f.Close(t.Context(), f.member, users.Closing{Key: st.Key, Copied: copied}))
		}
		f.TakeOver(func() {
			closeSource(true)
			// The copy must not take the closing's users for the source's own.
			if statetest.Check(t, f.Copy(t.Context(), f.member)); !f.adaHasHerRole() {
				t.Fatal("the copy was closed too")
			}
		})
		lists := f.Source.Calls("RoleList")
		if closeSource(false); f.Source.Calls("RoleList") > lists {
			t.Fatal("a closing with nothing to do read the roles")
		}

		f.Node.Do(&pb.AuthUserAddRequest{Name: "bob", Password: "pw"})
		f.Source.Do(&pb.AuthUserDeleteRequest{Name: "ada"})
		closeSource(false)
		statetest.Check(t, f.Open(t.Context(), f.Local.State().Stamp, f.member))
		ours, theirs := f.Node.Auth.View(), f.Source.Node().Auth.View()
		for _, view := range []*auth.View{ours, theirs} {
			if got := view.UserNames(); !slices.Equal(got, []string{"bob", auth.Root}) || slices.ContainsFunc(view.RoleNames(), closing.Reserved) {
				t.Fatalf("one side has the users %q and the roles %q", got, view.RoleNames())
			}
		}
		if !slices.Equal(ours.User("bob").PasswordHash, theirs.User("bob").PasswordHash) {
			t.Fatal("bob cannot log in to the source")
		}
	})
}
