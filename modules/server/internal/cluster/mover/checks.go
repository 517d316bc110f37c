package mover

import (
	"context"
	"errors"
	"fmt"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

// The source does not say what its limits are, so they are tried.
const (
	// sizeSlack covers the two sides' different ways to measure a request.
	sizeSlack      = 1 << 10
	maxProbedBytes = 32 << 20
	maxProbedOps   = 10000
)

// limitError says that the two sides' flags do not fit.
type limitError string

func (e limitError) Error() string { return string(e) }

// checkSource makes sure that the source can be followed, and returns its identity
// and its revision.
func (l *leader) checkSource(ctx context.Context, s move.State, m *source.Member) (*recordpb.MoveSource, int64, error) {
	ctx, cancel := l.bounded(ctx)
	defer cancel()
	header, err := m.Header(ctx)
	if err != nil {
		return nil, 0, err
	}
	if header.GetClusterId() == l.cfg.ClusterID {
		return nil, 0, fmt.Errorf("%s has this cluster's own ID; give --follow the URLs of the source, and this cluster an --initial-cluster-token of its own", m.URL)
	}
	for _, p := range l.cfg.Source.Probes() {
		if p.Err == nil && p.Status.GetHeader().GetClusterId() != header.GetClusterId() {
			return nil, 0, fmt.Errorf("%s and %s belong to different clusters; correct --follow", m.URL, p.URL)
		}
	}
	// Only root may list users.
	if _, err := m.Auth.UserList(ctx, new(pb.AuthUserListRequest)); err != nil {
		return nil, 0, err
	}
	if _, err := m.Auth.AuthStatus(ctx, new(pb.AuthStatusRequest)); status.Code(err) == codes.Unimplemented {
		return nil, 0, errors.New("the source is older than 3.5; upgrade it first")
	}
	reply, err := m.Maintenance.Status(ctx, new(pb.StatusRequest))
	switch {
	case err != nil:
		return nil, 0, err
	case reply.GetDowngradeInfo().GetEnabled():
		return nil, 0, errors.New("the source is being downgraded; finish or cancel that first")
	case reply.DbSizeInUse > l.cfg.QuotaBytes:
		return nil, 0, fmt.Errorf("the source holds %d bytes, above this cluster's --quota-backend-bytes of %d; raise it", reply.DbSizeInUse, l.cfg.QuotaBytes)
	}
	if err := l.checkAlarms(ctx, s, m); err != nil {
		return nil, 0, err
	}
	return &recordpb.MoveSource{ClusterId: header.GetClusterId(), Index: reply.RaftIndex}, header.GetRevision(), l.checkNoHigherLimits(ctx, m)
}

// checkAlarms fails if the source has an alarm other than an old fence.
func (l *leader) checkAlarms(ctx context.Context, s move.State, m *source.Member) error {
	others, err := l.otherAlarms(ctx, s, m)
	if err == nil && len(others) > 0 {
		return fmt.Errorf("the source has a %s alarm from member %x; find its cause, and run `etcdctl alarm disarm` there", others[0].Alarm, others[0].MemberID)
	}
	return err
}

// checkNoHigherLimits keeps clients from sending what only the source would take.
func (l *leader) checkNoHigherLimits(ctx context.Context, m *source.Member) error {
	const higher = "the source takes more than this cluster's --%s of %d; set the flag to the source's value on every member"
	if ops := l.cfg.MaxTxnOps; ops < maxProbedOps {
		if accepted, err := m.AcceptsOps(ctx, ops+1); accepted || err != nil {
			return limitOr(err, higher, "max-txn-ops", ops)
		}
	}
	if size := l.cfg.MaxRequestBytes; size < maxProbedBytes {
		if accepted, err := m.AcceptsBytes(ctx, size+sizeSlack); accepted || err != nil {
			return limitOr(err, higher, "max-request-bytes", size)
		}
	}
	return nil
}

// checkNoLowerLimits keeps clients from writing what cannot be replayed.
func (l *leader) checkNoLowerLimits(ctx context.Context, m *source.Member) error {
	const lower = "the source takes less than this cluster's --%s of %d, so a large write would end the way back; make the two equal"
	if accepted, err := m.AcceptsOps(ctx, min(l.cfg.MaxTxnOps, maxProbedOps)); !accepted {
		return limitOr(err, lower, "max-txn-ops", l.cfg.MaxTxnOps)
	}
	if accepted, err := m.AcceptsBytes(ctx, min(l.cfg.MaxRequestBytes, maxProbedBytes)-sizeSlack); !accepted {
		return limitOr(err, lower, "max-request-bytes", l.cfg.MaxRequestBytes)
	}
	return nil
}

func limitOr(err error, format, flag string, value int) error {
	if err != nil {
		return err
	}
	return limitError(fmt.Sprintf(format, flag, value))
}

// checkEveryMember fails unless all the source's URLs work. A member that hangs may
// still hold a request of this cluster's, and apply it when it wakes.
func (l *leader) checkEveryMember(ctx context.Context) error {
	ctx, cancel := l.bounded(ctx)
	defer cancel()
	for _, p := range l.cfg.Source.Probes() {
		if _, err := p.Header(ctx); err != nil {
			return fmt.Errorf("the source's member at %s does not answer (%s), and may still hold a request; start it, or make sure that it is stopped", p.URL, explain(err))
		}
	}
	return nil
}
