package source_test

import (
	"errors"
	"maps"
	"testing"
	"testing/synctest"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/rungkv/rung/modules/server/internal/cluster/closing"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	st "github.com/rungkv/rung/modules/server/internal/cluster/source/sourcetest"
	"github.com/rungkv/rung/modules/server/internal/state/auth"
	"github.com/rungkv/rung/modules/server/internal/state/move"
	"github.com/rungkv/rung/modules/server/internal/state/statetest"
)

func TestRenewPairsAnswersByIDAndClosesItsStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := st.New(t, st.Version)
		s.Do(&pb.LeaseGrantRequest{ID: 1, TTL: 10}, &pb.LeaseGrantRequest{ID: 2, TTL: 20}, &pb.LeaseGrantRequest{ID: -3, TTL: 30})
		ended := make(chan error, 1)
		s.OnNext("LeaseKeepAlive", func(serve func() error) error {
			err := serve()
			ended <- err
			return err
		})
		got, err := pick(t, s.Connect(source.Config{})).Renew(t.Context(), []int64{2, 4, 1, 2, -3})
		statetest.Check(t, err)
		if want := (source.TTLs{1: 10, 2: 20, -3: 30}); !maps.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
		if err := <-ended; err != nil {
			t.Errorf("the source saw the stream end with %v", err)
		}
	})
}

func TestRenewTakesNoLeaseForGoneWithoutAnAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := st.New(t, st.Version)
		s.OnNext("LeaseKeepAlive", func(func() error) error { return nil })
		_, err := pick(t, s.Connect(source.Config{})).Renew(t.Context(), []int64{1})
		st.Fails(t, err, "unexpected EOF")
	})
}

func TestAWriteIsRepeatedOnlyAfterARefusal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := st.New(t, st.Version)
		m := pick(t, s.Connect(source.Config{User: auth.Root, Key: func() move.Key { return st.Key }}))
		write := func(failure string, calls int, revision int64) {
			t.Helper()
			before := s.Calls("Txn")
			_, err := m.Txn(t.Context(), st.Txn(st.Put("k", "v")))
			st.Fails(t, err, failure)
			if sent, reached := s.Calls("Txn")-before, s.Node().Keys.Revision(); sent != calls || reached != revision {
				t.Fatalf("%d calls led to revision %d, want %d and %d", sent, reached, calls, revision)
			}
		}
		s.LoseAnswer("Txn")
		write("lost", 1, 2)
		arrive := s.Delay("Txn")
		write("lost", 1, 2)
		arrive()
		s.EnableAuth()
		write("", 2, 4)
		write("", 1, 5)
	})
}

func addKeyUser(s *st.Source) {
	s.Do(&pb.AuthUserAddRequest{Name: closing.User, Password: string(st.Key)}, &pb.AuthUserGrantRoleRequest{User: closing.User, Role: auth.Root})
}

func TestTheLoginThatWorkedLastComesFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := st.New(t, st.Version)
		s.EnableAuth()
		addKeyUser(s)
		m := pick(t, s.Connect(source.Config{User: auth.Root, Key: func() move.Key { return st.Key }}))
		read := func(failure string, logins int) {
			t.Helper()
			before := s.Calls("Authenticate")
			_, err := m.Header(t.Context())
			if st.Fails(t, err, failure); s.Calls("Authenticate")-before != logins {
				t.Fatalf("there were %d logins, want %d", s.Calls("Authenticate")-before, logins)
			}
		}
		statetest.Check(t, m.CheckRoot(t.Context()))
		read("", 0)
		s.Do(&pb.AuthUserChangePasswordRequest{Name: auth.Root, Password: "locked"})
		read("", 2)
		read("", 0)
		// A closed source is meant to refuse the operator's flags, so they are not blamed.
		s.Do(&pb.AuthUserDeleteRequest{Name: closing.User})
		read("no longer has the user", 2)
		s.Do(&pb.AuthUserChangePasswordRequest{Name: auth.Root, Password: st.RootPassword})
		read("", 2)
		read("", 0)
	})
}

// etcd would not refuse a token from before a restore, but wait for its index.
func TestATokenIsDroppedWithItsConnectionOrAfterSilence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := st.New(t, st.Version)
		s.EnableAuth()
		c := s.Connect(source.Config{User: auth.Root})
		for _, interrupt := range []func(){
			func() { s.Stop(); s.Start() },
			func() { s.Members[0].Hangs.Store(true); time.Sleep(st.Timeout); s.Members[0].Hangs.Store(false) },
		} {
			time.Sleep(time.Second)
			logins := s.Calls("Authenticate")
			interrupt()
			st.Await(t, "another login", func() bool { return s.Calls("Authenticate") > logins && c.Contact() != 0 })
		}
	})
}

func TestAnonymousAndWithKeyNeverUseTheOperatorsLogin(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := st.New(t, st.Version)
		m := pick(t, s.Connect(source.Config{User: auth.Root}))
		refusal := func(m *source.Member) error {
			_, err := m.Header(t.Context())
			if err != nil && !source.Refused(err) {
				t.Fatalf("%v is not a refusal", err)
			}
			return err
		}
		st.Fails(t, refusal(m.Anonymous()), "")
		s.EnableAuth()
		addKeyUser(s)
		st.Fails(t, refusal(m), "")
		st.Fails(t, refusal(m.Anonymous()), "invalid auth token")
		st.Fails(t, refusal(m.WithKey(st.Key)), "")
		s.Do(&pb.AuthUserDeleteRequest{Name: closing.User})
		if r, _ := errors.AsType[source.Refusal](refusal(m.WithKey(st.Key))); !r.WrongPassword {
			t.Fatalf("the key of a deleted user gets %q", r)
		}
	})
}

func TestTheSourcesOwnAnswersAreNotRefusals(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := st.New(t, st.Version)
		s.EnableAuth()
		s.Do(&pb.AuthUserAddRequest{Name: "ada", Password: "pw"})
		m := pick(t, s.Connect(source.Config{User: auth.Root}))
		if _, err := m.Roles(t.Context(), "nobody"); !errors.Is(err, rpctypes.ErrGRPCUserNotFound) {
			t.Errorf("a user that does not exist gets %v", err)
		}
		if _, err := m.As("ada", "pw").Header(t.Context()); !errors.Is(err, rpctypes.ErrGRPCPermissionDenied) {
			t.Errorf("a client without the right gets %v", err)
		}
		// The same errors are refusals when they are about the operator's login.
		if _, err := s.Connect(source.Config{}).Probes()[0].Roles(t.Context(), "ada"); !source.Refused(err) {
			t.Errorf("a member without a login gets %v", err)
		}
		asAda := s.Connect(source.Config{User: "ada", Password: func() (string, error) { return "pw", nil }})
		if err := asAda.Probes()[0].CheckRoot(t.Context()); !source.Refused(err) {
			t.Errorf("a member without the root role gets %v", err)
		}
	})
}
