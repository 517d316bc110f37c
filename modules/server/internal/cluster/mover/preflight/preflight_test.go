package preflight_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/server/internal/cluster/mover/preflight"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	st "github.com/rungkv/rung/modules/server/internal/cluster/source/sourcetest"
	"github.com/rungkv/rung/modules/server/internal/state/move"
	"github.com/rungkv/rung/modules/server/internal/state/statetest"
)

// check runs every check through the source's first member. Meanwhile this cluster
// forwards the revision 2, if there is one.
func check(t *testing.T, m *st.Move) (failure, suspicions error) {
	ctx := t.Context()
	k := preflight.Checker{
		Local: m.Local, Source: m.Client, Member: m.Client.Probes()[0].Member,
		Suspect: func(err error) { suspicions = errors.Join(suspicions, err) },
	}
	if _, err := k.CanFollow(ctx, m.Local.State()); err != nil {
		return err, nil
	}
	k.EveryMember(ctx)
	forwarded := func(context.Context, int64) (map[int64]bool, error) { return map[int64]bool{2: true}, nil }
	failure = errors.Join(k.CanTrail(ctx), k.Clients(ctx, k.Member.URL, forwarded))
	return failure, suspicions
}

func TestChecksNameTheReasonAndChangeNothing(t *testing.T) {
	alarm := func(m *st.Move, id move.Fence) {
		m.Source.Do(&pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, Alarm: pb.AlarmType_CORRUPT, MemberID: uint64(id)})
	}
	for name, c := range map[string]struct {
		change             func(*st.Move)
		failure, suspicion string
	}{
		"nothing":        {func(*st.Move) {}, "", ""},
		"an old fence":   {func(m *st.Move) { alarm(m, move.FenceOf(m.Local.ID, 0)) }, "", ""},
		"an alarm":       {func(m *st.Move) { alarm(m, 1) }, "CORRUPT alarm from member 1", ""},
		"this cluster":   {func(m *st.Move) { m.Local.ID = st.ClusterID }, "this cluster's own ID", ""},
		"a small quota":  {func(m *st.Move) { m.Local.QuotaBytes = 1 }, "--quota-backend-bytes", ""},
		"fewer ops here": {func(m *st.Move) { m.Local.MaxTxnOps-- }, "more than this cluster's --max-txn-ops", ""},
		"more ops here":  {func(m *st.Move) { m.Local.MaxTxnOps++ }, "", "less than this cluster's --max-txn-ops"},
		"fewer bytes":    {func(m *st.Move) { m.Local.MaxRequestBytes /= 2 }, "more than this cluster's --max-request-bytes", ""},
		"more bytes":     {func(m *st.Move) { m.Local.MaxRequestBytes *= 2 }, "", "less than this cluster's --max-request-bytes"},
		"a watcher":      {func(m *st.Move) { m.Source.Members[1].Watches.Add(1) }, "", "has watch streams"},
		"a lease holder": {func(m *st.Move) { m.Source.Members[0].KeepAlives.Add(1) }, "", "keep leases alive"},
		"a short stream": {func(m *st.Move) {
			m.Source.Members[0].KeepAlives.Add(1)
			time.AfterFunc(time.Second, func() { m.Source.Members[0].KeepAlives.Add(-1) })
		}, "", ""},
		"a member hangs":   {func(m *st.Move) { m.Source.Members[1].Hangs.Store(true) }, "", "may still hold a request"},
		"a member is gone": {func(m *st.Move) { m.Source.Members[1].Stop() }, "", "cannot be read"},
		"a member is not named": {func(m *st.Move) {
			m.Client = m.Source.Connect(source.Config{URLs: st.URLs(m.Source.Members[0])})
		}, "", "name every member"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := st.New(t, st.Version, st.Version)
				s.Do(st.Put("a", "1"))
				s.Members[0].Watches.Add(1) // the mirror's
				m := st.NewMove(s)
				c.change(m)
				theirs, ours := s.Node().Machine.Position().Index, m.Node.Machine.Position().Index
				failure, suspicions := check(t, m)
				st.Fails(t, failure, c.failure)
				st.Fails(t, suspicions, c.suspicion)
				if s.Node().Machine.Position().Index != theirs || m.Node.Machine.Position().Index != ours {
					t.Fatal("a check has sent a command")
				}
			})
		})
	}
}

func TestOnlyAWriteThatNobodyForwardedIsSuspected(t *testing.T) {
	for suspicion, write := range map[string]func(*st.Node){
		"": func(n *st.Node) {
			n.Do(&pb.LeaseGrantRequest{ID: 1, TTL: 5}, st.Leased("forwarded", 1), &pb.LeaseRevokeRequest{ID: 1})
		},
		`revision 3, which changed key "stray"`: func(n *st.Node) { n.Do(st.Put("forwarded", ""), st.Put("stray", "")) },
	} {
		synctest.Test(t, func(t *testing.T) {
			m := st.NewMove(st.New(t, st.Version))
			time.AfterFunc(time.Second, func() { write(m.Node) })
			failure, suspicions := check(t, m)
			statetest.Check(t, failure)
			st.Fails(t, suspicions, suspicion)
		})
	}
}

// AuthStatus goes through the source's log, and would crash the old member.
func TestASourceWithAnOldMemberGetsNoAuthStatus(t *testing.T) {
	for name, c := range map[string]struct {
		hide    func(*st.Source) source.Config
		failure string
	}{
		"it answers after another was picked": {func(*st.Source) source.Config { return source.Config{} }, "runs version 3.4.37"},
		"it is not named":                     {func(s *st.Source) source.Config { return source.Config{URLs: st.URLs(s.Members[0])} }, "a member of version 3.4"},
		"it is stopped":                       {func(s *st.Source) source.Config { s.Members[1].Stop(); return source.Config{} }, "a member of version 3.4"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := st.New(t, "3.5.28", "3.4.37")
				m := st.NewMove(s)
				m.Client = s.Connect(c.hide(s))
				failure, _ := check(t, m)
				if s.Calls("AuthStatus") > 0 {
					t.Error("the source got an AuthStatus")
				}
				st.Fails(t, failure, c.failure)
			})
		})
	}
}

func TestAMemberThatRenewsForAnyoneIsSuspected(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		failure, suspicions := check(t, st.NewMove(st.New(t, st.Version, "3.6.8")))
		statetest.Check(t, failure)
		st.Fails(t, suspicions, "3.6.9 or later")
	})
}
