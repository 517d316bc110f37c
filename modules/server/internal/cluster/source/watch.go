package source

import (
	"context"
	"errors"
	"fmt"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/metadata"
)

// Compacted ends a watch whose next revision is gone. It is the oldest that is left.
type Compacted int64

func (c Compacted) Error() string {
	return fmt.Sprintf("the source has compacted its history up to revision %d", int64(c))
}

// Watch is a watch of all the source's keys.
type Watch struct {
	stream pb.Watch_WatchClient
	// unfinished holds the events of a revision that a fragment may have cut.
	unfinished []*mvccpb.Event
}

// Watch opens a watch from a revision on, which lasts until ctx ends.
func (m *Member) Watch(ctx context.Context, from int64) (*Watch, error) {
	ctx = metadata.AppendToOutgoingContext(ctx, rpctypes.MetadataRequireLeaderKey, rpctypes.MetadataHasLeader)
	stream, err := pb.NewWatchClient(m.Conn).Watch(ctx)
	if err != nil {
		return nil, err
	}
	// If this fails, Recv gives the reason.
	_ = stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{
		CreateRequest: &pb.WatchCreateRequest{Key: anyKey, RangeEnd: anyKey, StartRevision: from, Fragment: true},
	}})
	w := &Watch{stream: stream}
	_, err = w.receive()
	return w, err
}

// Next returns the events of one or more whole revisions.
func (w *Watch) Next() ([]*mvccpb.Event, error) {
	for {
		reply, err := w.receive()
		if err != nil {
			return nil, err
		}
		events := append(w.unfinished, reply.Events...)
		whole := len(events)
		for reply.Fragment && whole > 0 && events[whole-1].Kv.GetModRevision() == events[len(events)-1].Kv.GetModRevision() {
			whole--
		}
		if w.unfinished = events[whole:]; whole > 0 {
			return events[:whole:whole], nil
		}
	}
}

func (w *Watch) receive() (*pb.WatchResponse, error) {
	reply, err := w.stream.Recv()
	switch {
	case err != nil:
		return nil, err
	case reply.CompactRevision != 0:
		return nil, Compacted(reply.CompactRevision)
	case reply.Canceled:
		return nil, fmt.Errorf("the source cancelled the watch: %s", reply.CancelReason)
	}
	return reply, nil
}

// Compaction returns the source's compaction revision if that is above a
// revision which it has reached, and otherwise zero.
func (m *Member) Compaction(ctx context.Context, above int64) (int64, error) {
	_, err := m.KV.Range(ctx, &pb.RangeRequest{Key: anyKey, CountOnly: true, Revision: above, Serializable: true})
	if !errors.Is(err, rpctypes.ErrGRPCCompacted) {
		return 0, err
	}
	// Only the end of a watch names the revision.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	w, err := m.Watch(ctx, above)
	if err == nil {
		_, err = w.Next()
	}
	if compacted, is := errors.AsType[Compacted](err); is {
		return int64(compacted), nil
	}
	return 0, err
}
