package api

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/alarm"
	"github.com/rungkv/rung/modules/server/internal/state/auth"
	"github.com/rungkv/rung/modules/server/internal/state/published"
	"github.com/rungkv/rung/modules/server/internal/state/statetest"
)

const testQuota = 8 << 10

type proposerFunc func(context.Context, *recordpb.Command)

func (f proposerFunc) Propose(ctx context.Context, c *recordpb.Command) (proto.Message, error) {
	f(ctx, c)
	return nil, nil
}

// newLimits returns limits in front of a member that applies each command at once.
func newLimits(t *testing.T, quota int64) (*Limits, *statetest.Member) {
	m := statetest.Found(t, release.Stamped().Version())
	return NewLimits(LimitsConfig{
		Self: 1, State: m.Parts, MaxRequestBytes: 2 << 20, QuotaBytes: quota, Logger: slog.New(slog.DiscardHandler),
		Proposer: proposerFunc(func(_ context.Context, c *recordpb.Command) { m.Apply(c) }),
	}), m
}

func authCommand(c *recordpb.AuthCommand) *recordpb.Command {
	return &recordpb.Command{Op: &recordpb.Command_Auth{Auth: c}}
}

func addUser(name string) *recordpb.Command {
	return authCommand(&recordpb.AuthCommand{Op: &recordpb.AuthCommand_UserAdd{UserAdd: &pb.AuthUserAddRequest{Name: name}}})
}

func addRole(name string) *recordpb.Command {
	return authCommand(&recordpb.AuthCommand{Op: &recordpb.AuthCommand_RoleAdd{RoleAdd: &pb.AuthRoleAddRequest{Name: name}}})
}

func grantRole(user, role string) *recordpb.Command {
	return authCommand(&recordpb.AuthCommand{Op: &recordpb.AuthCommand_UserGrantRole{UserGrantRole: &pb.AuthUserGrantRoleRequest{User: user, Role: role}}})
}

func txnOf(success, failure ops) *recordpb.Command {
	return &recordpb.Command{Op: &recordpb.Command_Txn{Txn: &pb.TxnRequest{Success: success, Failure: failure}}}
}

func rewriteOp(key string) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte(key), IgnoreValue: true}}}
}

func TestEverythingStoredCountsTowardsTheQuota(t *testing.T) {
	name := func(n int) string { return strings.Repeat("n", n+1) }
	for kind, next := range map[string]func(n int) *recordpb.Command{
		"users":  func(n int) *recordpb.Command { return addUser(name(n)) },
		"roles":  func(n int) *recordpb.Command { return addRole(name(n)) },
		"copies": func(int) *recordpb.Command { return txnOf(ops{rewriteOp("k")}, nil) },
		"leases": func(n int) *recordpb.Command {
			grant := &recordpb.LeaseCommand_Grant{Grant: &recordpb.LeaseGrant{Id: int64(n + 1), Ttl: 60}}
			return &recordpb.Command{Op: &recordpb.Command_Lease{Lease: &recordpb.LeaseCommand{Op: grant}}}
		},
		"permissions": func(n int) *recordpb.Command {
			grant := &pb.AuthRoleGrantPermissionRequest{Name: "role", Perm: &authpb.Permission{Key: []byte(name(n) + "!")}}
			return authCommand(&recordpb.AuthCommand{Op: &recordpb.AuthCommand_RoleGrantPermission{RoleGrantPermission: grant}})
		},
	} {
		l, m := newLimits(t, testQuota)
		m.Apply(statetest.Put("k", strings.Repeat("v", 3000)), addRole("role"), addUser("user"), grantRole("user", "role"))
		var err error
		for n := 0; n < 200 && err == nil; n++ {
			_, err = l.Propose(t.Context(), next(n))
		}
		if used := m.LogicalBytes(); !errors.Is(err, rpctypes.ErrGRPCNoSpace) || !m.Alarms.Raised(pb.AlarmType_NOSPACE) || used > testQuota+200 {
			t.Errorf("%s: got %v with %d bytes in use", kind, err, used)
		}

		state := published.New()
		reloaded := auth.NewStore(state)
		m.Read(func(view backend.View) { statetest.Check(t, reloaded.Writer().Load(view)) })
		state.Publish()
		if reloaded.LogicalBytes() != m.Auth.LogicalBytes() {
			t.Errorf("%s: auth counts %d bytes, and %d after a restart", kind, m.Auth.LogicalBytes(), reloaded.LogicalBytes())
		}
	}
}

func TestDeletedUsersAndRolesFreeTheirSpace(t *testing.T) {
	l, m := newLimits(t, 1)
	m.Apply(addRole("role"), addUser("user"), grantRole("user", "role"))
	for _, c := range []*recordpb.AuthCommand{
		{Op: &recordpb.AuthCommand_RoleDelete{RoleDelete: &pb.AuthRoleDeleteRequest{Role: "role"}}},
		{Op: &recordpb.AuthCommand_UserDelete{UserDelete: &pb.AuthUserDeleteRequest{Name: "user"}}},
	} {
		_, err := l.Propose(t.Context(), authCommand(c))
		statetest.Check(t, err)
	}
	if used := m.LogicalBytes(); used != 0 {
		t.Errorf("%d bytes are still in use", used)
	}
}

func TestAClientWithoutRightsRaisesNoAlarm(t *testing.T) {
	l, m := newLimits(t, 1)
	m.Apply(addUser("root"), grantRole("root", "root"), authCommand(&recordpb.AuthCommand{Op: &recordpb.AuthCommand_Enable{Enable: new(pb.AuthEnableRequest)}}))
	for _, c := range []*recordpb.Command{statetest.Put("k", "v"), addUser("other")} {
		if _, err := l.Propose(t.Context(), c); !errors.Is(err, rpctypes.ErrGRPCUserEmpty) || len(m.Alarms.All()) > 0 {
			t.Errorf("got %v, and the alarms %v", err, m.Alarms.All())
		}
	}
}

func TestTheEffectsOfOneCommandAreBoundedUntilEveryMemberTakesLargeWrites(t *testing.T) {
	remove := func(from, to string) *pb.RequestOp {
		return &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: &pb.DeleteRangeRequest{Key: []byte(from), RangeEnd: []byte(to)}}}
	}
	nested := func(inner ...*pb.RequestOp) *pb.RequestOp {
		return &pb.RequestOp{Request: &pb.RequestOp_RequestTxn{RequestTxn: &pb.TxnRequest{Failure: inner}}}
	}
	a, b, c := rewriteOp("a"), rewriteOp("b"), rewriteOp("c")
	l, m := newLimits(t, testQuota)
	l.maxCopied, l.maxDeleted, l.cfg.Proposer = 20, 2, proposerFunc(func(context.Context, *recordpb.Command) {})
	older := statetest.Found(t, release.All().Base())
	for _, key := range []string{"a", "b", "c"} {
		m.Apply(statetest.Put(key, "0123456789"))
		older.Apply(statetest.Put(key, "0123456789"))
	}
	for i, tc := range []struct {
		command *recordpb.Command
		want    error
	}{
		{txnOf(ops{a, b, rewriteOp("absent")}, ops{b, c}), nil},
		{txnOf(nil, ops{a, b, c}), errCopiesTooMuch},
		{txnOf(ops{a, nested(b, c)}, nil), errCopiesTooMuch},
		{txnOf(ops{remove("a", "c")}, ops{remove("b", "z")}), nil},
		{txnOf(ops{remove("a", "c"), nested(remove("c", "z"))}, nil), errDeletesTooMany},
		{&recordpb.Command{Op: &recordpb.Command_DeleteRange{DeleteRange: remove("a", "\x00").GetRequestDeleteRange()}}, errDeletesTooMany},
	} {
		for member, want := range map[*statetest.Member]error{older: tc.want, m: nil} {
			l.cfg.State = member.Parts
			if _, err := l.Propose(t.Context(), tc.command); !errors.Is(err, want) {
				t.Errorf("command %d at %s: got %v, want %v", i, member.Members.ClusterVersion(), err, want)
			}
		}
	}
}

func TestAWriteThatWouldReturnTooMuchIsRefusedBeforeTheLog(t *testing.T) {
	l, m := newLimits(t, testQuota)
	l.maxReturned = 2000
	m.Apply(statetest.Put("a", strings.Repeat("v", 1000)), statetest.Put("b", strings.Repeat("v", 1000)))
	list := func(limit int64) *pb.RequestOp {
		return &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: &pb.RangeRequest{
			Key: []byte("a"), RangeEnd: []byte("c"), Limit: limit, SortTarget: pb.RangeRequest_CREATE, SortOrder: pb.RangeRequest_ASCEND,
		}}}
	}
	remove := func(previous bool) *recordpb.Command {
		return &recordpb.Command{Op: &recordpb.Command_DeleteRange{DeleteRange: &pb.DeleteRangeRequest{Key: []byte("a"), RangeEnd: []byte("c"), PrevKv: previous}}}
	}
	for i, tc := range []struct {
		command *recordpb.Command
		want    error
	}{
		{txnOf(ops{rewriteOp("a"), list(0)}, nil), errReturnsTooMuch},
		{txnOf(ops{rewriteOp("a"), list(1)}, ops{list(0)}), nil},
		{remove(true), errReturnsTooMuch},
		{remove(false), nil},
	} {
		before := m.Keys.Revision()
		if _, err := l.Propose(t.Context(), tc.command); !errors.Is(err, tc.want) || (m.Keys.Revision() == before) != (err != nil) {
			t.Errorf("command %d: got %v, want %v; revision %d became %d", i, err, tc.want, before, m.Keys.Revision())
		}
	}
}

func TestCopiesWaitForThoseInFlightEvenIfTheirClientsLeave(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const valueSize = 1 << 20
		l, m := newLimits(t, 1<<40)
		m.Apply(statetest.Put("k", strings.Repeat("v", valueSize)))
		var inFlight atomic.Int64
		applied := make(chan struct{})
		defer close(applied)
		l.cfg.Proposer = proposerFunc(func(ctx context.Context, _ *recordpb.Command) {
			inFlight.Add(1)
			select {
			case <-applied:
			case <-ctx.Done():
			}
		})
		for range 2 {
			ctx, leave := context.WithCancel(t.Context())
			for range 2 * copyWindow / valueSize {
				go func() { _, _ = l.Propose(ctx, txnOf(ops{rewriteOp("k")}, nil)) }()
			}
			synctest.Wait()
			leave()
			synctest.Wait()
		}
		if inFlight.Load() != copyWindow/valueSize {
			t.Errorf("%d copies were proposed, want %d", inFlight.Load(), copyWindow/valueSize)
		}
	})
}

func TestAlarmsAreBounded(t *testing.T) {
	l, m := newLimits(t, testQuota)
	var alarms []*recordpb.Command
	for id := range consensus.ID(maxAlarms + 1) {
		alarms = append(alarms, alarm.Raise(id, pb.AlarmType_NOSPACE))
	}
	m.Apply(alarms[1:]...)
	if _, err := l.Propose(t.Context(), alarms[0]); !errors.Is(err, errTooManyAlarms) {
		t.Errorf("one alarm too many got %v", err)
	}
	alarms[1].GetAlarm().Action = pb.AlarmRequest_DEACTIVATE
	if _, err := l.Propose(t.Context(), alarms[1]); err != nil {
		t.Errorf("disarming got %v", err)
	}
}

// Whether a request reaches the log shows in the Raft index, and in the time that it takes.
func TestTheFateOfADeniedWriteTellsNothingOfTheValuesThatItCompares(t *testing.T) {
	l, m := newLimits(t, testQuota)
	m.Apply(statetest.Put("secret", "m"), addUser("root"), grantRole("root", "root"),
		authCommand(&recordpb.AuthCommand{Op: &recordpb.AuthCommand_Enable{Enable: new(pb.AuthEnableRequest)}}))
	proposed := map[string]bool{}
	for _, guess := range []string{"a", "z"} {
		l.maxReturned, l.cfg.Proposer = 1, proposerFunc(func(context.Context, *recordpb.Command) { proposed[guess] = true })
		c := txnOf(ops{{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte("secret"), PrevKv: true}}}}, nil)
		c.GetTxn().Compare = []*pb.Compare{{
			Key: []byte("secret"), Target: pb.Compare_VALUE, Result: pb.Compare_GREATER, TargetUnion: &pb.Compare_Value{Value: []byte(guess)},
		}}
		_, _ = l.Propose(t.Context(), c) // this proposer denies nothing
	}
	if proposed["a"] != proposed["z"] {
		t.Errorf("the guesses that reached the log: %v", proposed)
	}
}
