package gate

import (
	"testing"
	"testing/synctest"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	st "github.com/rungkv/rung/modules/server/internal/cluster/source/sourcetest"
	"github.com/rungkv/rung/modules/server/internal/state/statetest"
)

func TestARevisionIsMirroredOnlyAfterTheChangesToUsersBeforeIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := st.New(t, st.Version)
		s.Do(&pb.AuthUserAddRequest{Name: "ada"})
		s.EnableAuth()
		f := newFixture(t, s)
		f.admits(time.Second, nil)
		s.Do(&pb.AuthUserDeleteRequest{Name: "ada"}, st.Put("secret", "1"), st.Put("secret", "2"))
		last := s.Node().Keys.Revision()

		f.copyFails.Store(true)
		st.Fails(t, f.AdmitRevision(t.Context(), f.Member(), last-1), string(errUsersBehind))
		f.copyFails.Store(false)
		if statetest.Check(t, f.AdmitRevision(t.Context(), f.Member(), last-1)); f.Node.Auth.View().User("ada") != nil {
			t.Fatal("a revision was admitted while the copy had the user")
		}
		asked := s.Calls("AuthStatus")
		if statetest.Check(t, f.AdmitRevision(t.Context(), f.Member(), last)); s.Calls("AuthStatus") != asked {
			t.Fatal("the source was asked about a revision that the last check covered")
		}
	})
}
