package watch

import (
	"context"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// Await is a watch for the server's own use, with no permission check. It waits
// until a key or range has changed at or after the revision from (if zero, the
// next one), and returns the first whole revisions of those changes.
func (s *Service) Await(ctx context.Context, key, rangeEnd []byte, from int64) ([]*mvccpb.Event, error) {
	// The queue needs no way to disconnect: it gives gRPC nothing, and so is never taken for
	// a stalled stream.
	q := newQueue(s.budget, nil)
	defer s.dispatcher.close(q)
	w, err := newWatcher(s.cfg.Store, q, mvcc.NewSpan(key, rangeEnd), &pb.WatchCreateRequest{StartRevision: from}, s.cfg.Store.Revision())
	if err != nil {
		return nil, err
	}
	s.dispatcher.add(w)
	defer s.dispatcher.remove(w)

	for ctx.Err() == nil {
		c, err := s.dispatcher.collect(q, progressWanted{})
		if err != nil {
			return nil, err
		}
		if len(c.batches) > 0 {
			return c.batches[0].deliveries[0].messages(s.cfg.Store)
		}
		select {
		case <-q.wake:
		case <-ctx.Done():
		case <-s.closed.Done():
			return nil, rpctypes.ErrGRPCStopped
		}
	}
	return nil, context.Cause(ctx)
}

func (d delivery) messages(store *mvcc.Store) ([]*mvccpb.Event, error) {
	if d.compacted != 0 {
		return nil, rpctypes.ErrGRPCCompacted
	}
	var found pb.WatchResponse
	err := d.encode(store, func(next *encoded) error {
		return proto.UnmarshalOptions{Merge: true}.Unmarshal(slices.Concat(next.pieces...), &found)
	})
	return found.Events, err
}
