package watch

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// Await is a watch for the server's own use, with no permission check. It waits
// until a key or range has changed at or after the revision from (if zero, the
// next one), and returns the first whole revisions of those changes.
func (s *Service) Await(ctx context.Context, key, rangeEnd []byte, from int64) ([]*mvccpb.Event, error) {
	box := &mailbox{wake: wake.NewSignal()}
	w := newWatcher(noID, box, mvcc.NewSpan(key, rangeEnd), &pb.WatchCreateRequest{StartRevision: from}, s.cfg.Store.Revision())
	defer s.hub.dismiss(w)

	var found []*mvccpb.Event
	for len(found) == 0 {
		var err error
		if s.hub.admit(w) {
			found, err = s.awaitMail(ctx, box)
		} else {
			found, err = s.readHistory(ctx, w)
		}
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		if err != nil {
			return nil, err
		}
	}
	return found, nil
}

// awaitMail returns once box's one watcher has events or has fallen behind.
func (s *Service) awaitMail(ctx context.Context, box *mailbox) (found []*mvccpb.Event, err error) {
	for {
		select {
		case <-box.wake:
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-s.closed:
			return nil, rpctypes.ErrGRPCStopped
		}
		m := s.hub.collect(box, 0)
		for _, d := range m.deliveries {
			for _, e := range d.events {
				found = append(found, message(e.Event))
			}
		}
		if len(found) > 0 || len(m.dropped) > 0 {
			return found, nil
		}
	}
}

func (s *Service) readHistory(ctx context.Context, w *watcher) (found []*mvccpb.Event, err error) {
	page, err := s.cfg.Store.Events(ctx, w.span, w.next, false)
	if err != nil {
		return nil, err
	}
	if w.next < page.CompactRevision {
		return nil, rpctypes.ErrGRPCCompacted
	}
	w.next = page.Next
	for _, e := range page.Events {
		found = append(found, message(e))
	}
	return found, nil
}
