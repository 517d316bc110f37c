package gate

import (
	"testing"
	"testing/synctest"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	st "github.com/rungkv/rung/modules/server/internal/cluster/source/sourcetest"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/statetest"
)

func TestAPublicCopyStaysReadableUntilAnUnknownSourceAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := st.New(t, st.Version)
		f := newFixture(t, s)
		f.run()
		if f.admits(5*time.Second, nil); s.Calls("AuthStatus") > 0 || f.CutOff() {
			t.Fatalf("the source's log got %d entries, and CutOff is %t", s.Calls("AuthStatus"), f.CutOff())
		}
		s.Stop()
		f.admits(5*time.Second, nil)
		_, err := f.Gate.Source(t.Context(), f.Local.State())
		if st.Fails(t, err, "no member of the source is usable"); !f.CutOff() {
			t.Fatal("calls that require a leader go on")
		}

		f.uncompared.Store(true)
		s.Start()
		f.admits(5*time.Second, errNotCompared)
		f.uncompared.Store(false)
		f.admits(0, nil)
		f.Step(&recordpb.MoveCommand{Op: &recordpb.MoveCommand_Diverge{Diverge: "restored"}})
		f.admits(0, ErrDiverged)
	})
}

func TestAuthThatIsTurnedOnAtTheSourceShutsTheCopy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := st.New(t, st.Version)
		f := newFixture(t, s)
		f.copyFails.Store(true)
		f.run()
		f.admits(time.Second, nil)
		s.EnableAuth()

		// A client's request must not go through under this cluster's own login.
		m, err := f.Gate.Source(t.Context(), f.Local.State())
		statetest.Check(t, err)
		if _, err := m.Txn(t.Context(), st.Txn(st.Put("k", ""))); !source.Refused(err) {
			t.Fatalf("a write without a login got %v", err)
		}
		time.Sleep(time.Second)
		st.Fails(t, f.Blocked(), string(errPermissionsUnknown))
		f.admits(0, errUsersBehind)

		// The copy is not public again when the source goes away.
		s.Stop()
		time.Sleep(5 * time.Second)
		st.Fails(t, f.Admit(t.Context()), "no member of the source is usable")
		s.Start()
		f.copyFails.Store(false)
		if f.admits(0, nil); !f.Node.Auth.Enabled() {
			t.Fatal("a call was admitted to a copy with auth off")
		}
	})
}

func TestAUserThatIsDeletedAtTheSourceIsGoneForTheNextCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := st.New(t, st.Version)
		s.Do(&pb.AuthUserAddRequest{Name: "ada"})
		s.EnableAuth()
		f := newFixture(t, s)
		f.run()
		f.admits(time.Second, nil)
		synctest.Wait()
		s.Do(&pb.AuthUserDeleteRequest{Name: "ada"})
		if f.admits(0, nil); f.Node.Auth.View().User("ada") != nil {
			t.Fatal("a call was admitted while the copy had the user")
		}
		s.Stop()
		time.Sleep(time.Second)
		st.Fails(t, f.Blocked(), string(errPermissionsUnknown))
		st.Fails(t, f.Admit(t.Context()), "no member of the source is usable")
	})
}
