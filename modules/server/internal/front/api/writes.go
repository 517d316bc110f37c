package api

import (
	"context"
	"log/slog"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/format/command"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/alarm"
)

// Proposer gets a command applied, and returns this member's result.
type Proposer interface {
	Propose(context.Context, *recordpb.Command) (proto.Message, error)
}

// Limits is a Proposer for clients' commands. It enforces what depends on this
// member's flags, which apply must not read.
type Limits struct {
	Self     consensus.ID
	Proposer Proposer
	Alarms   *alarm.Store
	// Used is the store's logical size, which the quota limits.
	Used func() int64

	MaxRequestBytes int
	QuotaBytes      int64

	Logger *slog.Logger
}

// Propose refuses a command that is too large, and raises the space alarm for
// one that would exceed the quota.
func (l *Limits) Propose(ctx context.Context, c *recordpb.Command) (proto.Message, error) {
	size := proto.Size(c)
	if size > l.MaxRequestBytes {
		return nil, rpctypes.ErrGRPCRequestTooLarge
	}
	if int64(size) <= l.QuotaBytes-l.Used() || !command.Grows(c) {
		return l.Proposer.Propose(ctx, c)
	}
	if !l.Alarms.Raised(pb.AlarmType_NOSPACE) {
		l.Logger.Warn("the quota is exceeded; compact, then run \"etcdctl alarm disarm\"", "used-bytes", l.Used(), "quota-bytes", l.QuotaBytes)
		if _, err := l.Proposer.Propose(ctx, alarm.Raise(l.Self, pb.AlarmType_NOSPACE)); err != nil {
			l.Logger.Warn("could not raise the space alarm", "error", err)
		}
	}
	return nil, rpctypes.ErrGRPCNoSpace
}

// response is any of etcd's responses.
type response interface {
	proto.Message
	GetHeader() *pb.ResponseHeader
}

// propose returns the result of a command in its own type.
func propose[R response](ctx context.Context, p Proposer, c *recordpb.Command) (R, error) {
	result, err := p.Propose(ctx, c)
	typed, _ := result.(R)
	return typed, err
}
