package mover

import (
	"context"
	"errors"
	"fmt"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/rungkv/rung/modules/server/internal/base/pace"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

// position is how far the source has come.
type position struct {
	revision int64
	index    uint64
}

// checkProgress makes sure that the source has not gone back, as it does when it is
// restored from a backup. It leaves m up to date.
func (l *leader) checkProgress(ctx context.Context, s move.State, m *source.Member) (position, error) {
	ctx, cancel := l.bounded(ctx)
	defer cancel()
	known := l.revision()
	if s.Phase.Replays() {
		known = s.Trailed
	}
	header, err := m.Header(ctx)
	if err != nil {
		return position{}, err
	}
	reply, err := m.Maintenance.Status(ctx, new(pb.StatusRequest))
	now := position{header.GetRevision(), reply.GetRaftIndex()}
	switch {
	case err != nil || s.Source.ClusterID == 0:
		return now, err
	case header.GetClusterId() != s.Source.ClusterID:
		return now, fmt.Errorf("%s belongs to cluster %x, and not to %x", m.URL, header.GetClusterId(), s.Source.ClusterID)
	case now.revision < known:
		return now, divergence(fmt.Sprintf("the source has gone back from revision %d to %d, as after a restore from a backup", known, now.revision))
	case now.index < s.Source.Index:
		return now, divergence(fmt.Sprintf("the source's Raft index has gone back from %d to %d, as after a restore from a backup", s.Source.Index, now.index))
	}
	return now, nil
}

// checkContinuity makes sure that the copy's last revision is also the source's.
// A source that was restored may have gone past it again since.
func (l *leader) checkContinuity(ctx context.Context, s move.State, m *source.Member) error {
	last := l.revision()
	if _, err := l.checkProgress(ctx, s, m); err != nil || s.Source.ClusterID == 0 || !s.Whole {
		return err
	}
	ctx, cancel := l.bounded(ctx)
	defer cancel()
	changed, err := (&history{store: l.cfg.State.Keys, next: last}).take(ctx)
	if err != nil || len(changed) == 0 {
		return err
	}
	own := changed[len(changed)-1]
	reply, err := m.KV.Range(ctx, &pb.RangeRequest{Key: own.Key, Revision: last, Serializable: true})
	switch theirs := keyAt(reply.GetKvs(), 0); {
	case errors.Is(err, rpctypes.ErrGRPCCompacted):
		return nil
	case err == nil && !sameKey(own, theirs) && (own.Version > 0 || theirs != nil):
		return divergence(fmt.Sprintf("revision %d of the source is not the copy's, as after a restore from a backup", last))
	}
	return err
}

func keyAt(keys []*mvccpb.KeyValue, i int) *mvccpb.KeyValue {
	if i < len(keys) {
		return keys[i]
	}
	return nil
}

func (l *leader) verifyIfDue(ctx context.Context, s move.State) error {
	l.mu.Lock()
	due := s.Verified == 0 || time.Since(l.compared) > verifyInterval
	l.mu.Unlock()
	if !due {
		return nil
	}
	m, err := l.pick(ctx, s)
	if err == nil {
		_, _, err = l.verify(ctx, s, m)
	}
	return err
}

// verify compares every key with the source's, at the source's present revision.
// Each request names the keys of one page of the copy, so that the source does not
// count all the rest for every page.
func (l *leader) verify(ctx context.Context, s move.State, m *source.Member) (reached position, keys int, err error) {
	if reached, keys, err = l.compare(ctx, s, m); err != nil {
		return reached, 0, err
	}
	l.mu.Lock()
	l.compared = time.Now()
	l.mu.Unlock()
	return reached, keys, l.propose(ctx, s.Stamp, &recordpb.MoveCommand{Op: &recordpb.MoveCommand_Verified{
		Verified: &recordpb.MoveVerified{Revision: reached.revision, SourceIndex: reached.index},
	}})
}

// compare is verify without the record.
func (l *leader) compare(ctx context.Context, s move.State, m *source.Member) (reached position, keys int, err error) {
	if reached, err = l.checkProgress(ctx, s, m); err != nil {
		return reached, 0, err
	}
	if err := l.awaitCopy(ctx, reached.revision); err != nil {
		return reached, 0, err
	}
	from, pacer := everyKey, l.cfg.Machine.Pacer(pace.Awaited)
	err = l.cfg.State.Keys.RangeStream(ctx, &pb.RangeRequest{Key: everyKey, RangeEnd: everyKey, Revision: reached.revision}, func(page *pb.RangeResponse) error {
		request := &pb.RangeRequest{Key: from, RangeEnd: everyKey, Revision: reached.revision, Limit: int64(len(page.Kvs)) + 1, Serializable: true}
		if page.Header == nil && len(page.Kvs) > 0 {
			request.RangeEnd = keyAfter(page.Kvs[len(page.Kvs)-1].Key)
		}
		from, keys = request.RangeEnd, keys+len(page.Kvs)
		defer pacer.Step()
		return l.comparePage(ctx, m, request, page.Kvs)
	})
	return reached, keys, err
}

func (l *leader) comparePage(ctx context.Context, m *source.Member, request *pb.RangeRequest, own []*mvccpb.KeyValue) error {
	ctx, cancel := l.bounded(ctx)
	defer cancel()
	reply, err := m.KV.Range(ctx, request)
	if err != nil {
		return err
	}
	for i := range max(len(own), len(reply.Kvs)) {
		if ours, theirs := keyAt(own, i), keyAt(reply.Kvs, i); !sameKey(ours, theirs) {
			return divergence(fmt.Sprintf("the copy differs from the source at revision %d: it has %s where the source has %s",
				request.Revision, describe(ours), describe(theirs)))
		}
	}
	return nil
}

func (l *leader) awaitCopy(ctx context.Context, revision int64) error {
	waiting, cancel := l.bounded(ctx)
	defer cancel()
	if l.Await(waiting, func() bool { return l.revision() >= revision }) != nil {
		return fmt.Errorf("the copy is at revision %d, and has not caught up with the source's %d", l.revision(), revision)
	}
	return nil
}
