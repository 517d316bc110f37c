package api

import (
	"cmp"
	"context"
	"log/slog"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/format/codec"
	"github.com/rungkv/rung/modules/server/internal/format/command"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/alarm"
	"github.com/rungkv/rung/modules/server/internal/state/machine"
)

// These bound the effects that a command's size does not show.
const (
	// maxReturnedBytes bounds the memory for the keys in the response to a write. Apply
	// allows nearly twice as much, for keys that grow before the write's turn comes.
	maxReturnedBytes = 1 << 30

	// Without [release.LargeWrites], a member may be of a build that holds a command's
	// effects in memory. maxCopiedBytes then bounds the stored values that one writes
	// again through ignore_value, and maxDeletedKeys the keys in the ranges that it deletes.
	maxCopiedBytes = 256 << 20
	maxDeletedKeys = 4_000_000

	// copyWindow bounds the copied bytes in flight. Further commands wait, and meet
	// the quota when their turn comes.
	copyWindow = 128 << 20
)

// maxAlarms bounds the alarms that clients can raise, about members of their choice.
const maxAlarms = 1024

var (
	errCopiesTooMuch = status.Errorf(codes.InvalidArgument,
		"rung: the request would write more than %d MiB of stored values again through ignore_value; split it, or upgrade the cluster", maxCopiedBytes>>20)
	errDeletesTooMany = status.Errorf(codes.InvalidArgument,
		"rung: the request would delete more than %d keys at once; delete the range in parts, or upgrade the cluster", maxDeletedKeys)
	errReturnsTooMuch = status.Errorf(codes.ResourceExhausted,
		"rung: the keys that the write would return need more than %d GiB of memory, so nothing was written; read them separately, or leave out prev_kv", maxReturnedBytes>>30)
	errTooManyAlarms = status.Errorf(codes.ResourceExhausted, "rung: %d alarms are raised; disarm them first", maxAlarms)
)

// LimitsConfig is what [Limits] needs.
type LimitsConfig struct {
	Self     consensus.ID
	Proposer Proposer
	State    machine.Parts

	MaxRequestBytes int
	QuotaBytes      int64

	Logger *slog.Logger
}

// Limits is a Proposer for clients' commands. It enforces what apply must not: what
// depends on this member's flags, and what earlier releases apply without a check.
// It judges by the local state, which may change before the command applies.
type Limits struct {
	cfg     LimitsConfig
	copying *semaphore.Weighted
	// These are the constants above, except in tests.
	maxReturned, maxCopied, maxDeleted int64
}

// NewLimits returns the proposer for clients' commands.
func NewLimits(cfg LimitsConfig) *Limits {
	return &Limits{
		cfg: cfg, copying: semaphore.NewWeighted(copyWindow),
		maxReturned: maxReturnedBytes, maxCopied: maxCopiedBytes, maxDeleted: maxDeletedKeys,
	}
}

// Propose refuses a command that is too large, and raises the space alarm for
// one that would exceed the quota.
func (l *Limits) Propose(ctx context.Context, c *recordpb.Command) (proto.Message, error) {
	size := int64(codec.Size(c))
	if size > int64(l.cfg.MaxRequestBytes) {
		return nil, rpctypes.ErrGRPCRequestTooLarge
	}
	if tooMuch, err := l.returnsTooMuch(ctx, c); err != nil || tooMuch {
		return nil, cmp.Or(err, errReturnsTooMuch)
	}
	e, err := l.effectsOf(ctx, c)
	switch {
	case err != nil:
		return nil, err
	case e.copied > l.maxCopied && !l.takesLargeWrites():
		return nil, l.unlessDenied(c, errCopiesTooMuch)
	case e.deleted > l.maxDeleted:
		return nil, l.unlessDenied(c, errDeletesTooMany)
	case c.GetAlarm().GetAction() == pb.AlarmRequest_ACTIVATE && len(l.cfg.State.Alarms.All()) >= maxAlarms:
		return nil, errTooManyAlarms
	case e.copied > 0:
		weight := min(e.copied, copyWindow)
		if err := l.copying.Acquire(ctx, weight); err != nil {
			return nil, status.FromContextError(err).Err()
		}
		defer l.copying.Release(weight)
		// The command stays in flight if its client leaves.
		ctx = context.WithoutCancel(ctx)
	}
	if size+e.copied > l.cfg.QuotaBytes-l.cfg.State.LogicalBytes() && (command.Grows(c) || command.GrowsAuth(c)) {
		return nil, l.refuseForSpace(ctx, c)
	}
	return l.cfg.Proposer.Propose(ctx, c)
}

func (l *Limits) takesLargeWrites() bool { return l.cfg.State.Members.Enabled(release.LargeWrites) }

// unlessDenied keeps a refusal from telling a client about keys that it may not use.
func (l *Limits) unlessDenied(c *recordpb.Command, refusal error) error {
	state := l.cfg.State
	denial := state.Auth.Authorize(c, state.Keys.LeaseKeys)
	if c.GetAuth() != nil {
		denial = state.Auth.CheckRoot(c.Caller)
	}
	return cmp.Or(denial, refusal)
}

// refuseForSpace raises the space alarm, unless the client has no right to write.
func (l *Limits) refuseForSpace(ctx context.Context, c *recordpb.Command) error {
	if err := l.unlessDenied(c, nil); err != nil {
		return err
	}
	if !l.cfg.State.Alarms.Raised(pb.AlarmType_NOSPACE) {
		l.cfg.Logger.Warn("the quota is exceeded; compact, then run \"etcdctl alarm disarm\"",
			"used-bytes", l.cfg.State.LogicalBytes(), "quota-bytes", l.cfg.QuotaBytes)
		if _, err := l.cfg.Proposer.Propose(ctx, alarm.Raise(l.cfg.Self, pb.AlarmType_NOSPACE)); err != nil {
			l.cfg.Logger.Warn("could not raise the space alarm", "error", err)
		}
	}
	return rpctypes.ErrGRPCNoSpace
}
