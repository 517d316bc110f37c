package api

import (
	"context"
	"errors"
	"sync"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/front/authservice"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/statetest"
)

// lagging is a follower that has yet to apply the enabling of auth.
type lagging struct {
	Node
	*statetest.Member
	once sync.Once
}

func newLagging(t *testing.T) (*lagging, *authservice.Guard) {
	l := &lagging{Member: statetest.Found(t, release.Stamped().Version())}
	// The second key stays out of the cache, so a read of it consults its context.
	var puts ops
	for _, key := range []string{"j", "k"} {
		puts = append(puts, &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: statetest.Put(key, "v").GetPut()}})
	}
	l.Apply(&recordpb.Command{Op: &recordpb.Command_Txn{Txn: &pb.TxnRequest{Success: puts}}})
	return l, authservice.NewGuard(authservice.GuardConfig{Store: l.Auth, Barrier: l})
}

func (*lagging) Status() consensus.Status { return consensus.Status{Leader: 2} }

// Wait catches up.
func (l *lagging) Wait(context.Context) error {
	l.once.Do(func() {
		for _, c := range []*recordpb.AuthCommand{
			{Op: &recordpb.AuthCommand_UserAdd{UserAdd: &pb.AuthUserAddRequest{Name: "root"}}},
			{Op: &recordpb.AuthCommand_UserGrantRole{UserGrantRole: &pb.AuthUserGrantRoleRequest{User: "root", Role: "root"}}},
			{Op: &recordpb.AuthCommand_Enable{Enable: new(pb.AuthEnableRequest)}},
		} {
			l.Apply(&recordpb.Command{Op: &recordpb.Command_Auth{Auth: c}})
		}
	})
	return nil
}

// sink is a stream that counts its messages.
type sink[T any] struct {
	grpc.ServerStream
	ctx  context.Context
	sent int
}

func (s *sink[T]) Context() context.Context { return s.ctx }
func (s *sink[T]) Send(*T) error            { s.sent++; return nil }

func TestABackupIsPermittedByTheStateThatItHolds(t *testing.T) {
	l, guard := newLagging(t)
	service := &Maintenance{State: l.Parts, Machine: l.Machine, Dir: l.Dir, Backups: NewBackups(), Node: l, Barrier: l.Wait, Guard: guard}
	stream := &sink[pb.SnapshotResponse]{ctx: t.Context()}
	if err := service.Snapshot(nil, stream); !errors.Is(err, rpctypes.ErrGRPCUserEmpty) || stream.sent > 0 {
		t.Fatalf("got %v after %d messages", err, stream.sent)
	}
}

// overtaken lets a member catch up when a read looks at its context.
type overtaken struct {
	context.Context
	member *lagging
}

func (o overtaken) Err() error { return o.member.Wait(o.Context) }

func TestAReadIsRefusedIfItsPermissionEndsMeanwhile(t *testing.T) {
	list := &pb.RangeRequest{Key: []byte("a"), RangeEnd: []byte("z"), Serializable: true}
	for name, read := range map[string]func(context.Context, *KV) error{
		"Range": func(ctx context.Context, kv *KV) error {
			_, err := kv.Range(ctx, list)
			return err
		},
		"RangeStream": func(ctx context.Context, kv *KV) error {
			return kv.RangeStream(list, &sink[pb.RangeStreamResponse]{ctx: ctx})
		},
		"Txn": func(ctx context.Context, kv *KV) error {
			_, err := kv.Txn(ctx, &pb.TxnRequest{Success: ops{{Request: &pb.RequestOp_RequestRange{RequestRange: list}}}})
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			l, guard := newLagging(t)
			kv := &KV{State: l.Parts, Guard: guard, MaxTxnOps: 1, Headers: Headers{Term: func() consensus.Term { return 1 }}}
			if err := read(overtaken{t.Context(), l}, kv); !errors.Is(err, rpctypes.ErrGRPCUserEmpty) {
				t.Fatalf("got %v", err)
			}
		})
	}
}
