package source

import (
	"context"
	"errors"
	"fmt"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	grpcproto "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"
)

// Compacted ends a watch whose next revision is gone. It is the oldest that is left.
type Compacted int64

func (c Compacted) Error() string {
	return fmt.Sprintf("the source has compacted its history up to revision %d", int64(c))
}

// NextRevisions returns one or more whole revisions.
type NextRevisions func() ([]Revision, error)

type watch struct {
	link   *link
	stream pb.Watch_WatchClient
	// unfinished holds the revision that a fragment may have cut, if there is one.
	unfinished []Revision
}

// Watch opens a watch of all keys from a revision on, which lasts until ctx ends.
//
// etcd cuts a response into fragments in a time that grows with the square of its
// events, so they are asked for only after a response was too large without.
func (m *Member) Watch(ctx context.Context, from int64) (NextRevisions, error) {
	ctx = metadata.AppendToOutgoingContext(ctx, rpctypes.MetadataRequireLeaderKey, rpctypes.MetadataHasLeader)
	w, fragments := &watch{link: m.link}, m.fragments.Swap(false)
	err := m.loggedIn(ctx, pb.Watch_Watch_FullMethodName, func(ctx context.Context) (err error) {
		if w.stream, err = pb.NewWatchClient(m.conn).Watch(ctx, grpc.ForceCodecV2(watchCodec{encoding.GetCodecV2(grpcproto.Name)})); err != nil {
			return err
		}
		// If this fails, Recv gives the reason.
		_ = w.stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{
			CreateRequest: &pb.WatchCreateRequest{Key: anyKey, RangeEnd: anyKey, StartRevision: from, Fragment: fragments},
		}})
		_, err = w.receive()
		return err
	})
	return w.next, err
}

func (w *watch) next() ([]Revision, error) {
	for {
		reply, err := w.receive()
		if err != nil {
			return nil, err
		}
		revisions := reply.revisions
		if len(w.unfinished) > 0 && len(revisions) > 0 && w.unfinished[0].Number == revisions[0].Number {
			w.unfinished[0].extend(revisions[0])
			revisions = revisions[1:]
		}
		revisions = append(w.unfinished, revisions...)
		whole := len(revisions)
		if reply.Fragment && whole > 0 {
			whole--
		}
		if w.unfinished = slices.Clone(revisions[whole:]); whole > 0 {
			return revisions[:whole], nil
		}
	}
}

// watchCodec receives a [watchResponse].
type watchCodec struct{ encoding.CodecV2 }

func (watchCodec) Unmarshal(data mem.BufferSlice, into any) error {
	return into.(*watchResponse).parse(data.Materialize())
}

func (w *watch) receive() (*watchResponse, error) {
	reply := new(watchResponse)
	err := w.stream.RecvMsg(reply)
	switch {
	case err != nil:
		w.link.fragments.CompareAndSwap(false, TooLarge(err))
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
	_, err := m.Range(ctx, &pb.RangeRequest{Key: anyKey, CountOnly: true, Revision: above, Serializable: true})
	if !errors.Is(err, rpctypes.ErrGRPCCompacted) {
		return 0, err
	}
	// Only the end of a watch names the revision.
	ctx, cancel := context.WithTimeout(ctx, m.cfg.Timeout)
	defer cancel()
	next, err := m.Watch(ctx, above)
	if err == nil {
		_, err = next()
	}
	if compacted, is := errors.AsType[Compacted](err); is {
		return int64(compacted), nil
	}
	return 0, err
}

// PublicHeader needs no login. It is the header of a watch, which has one even if it is refused.
func (m *Member) PublicHeader(ctx context.Context) (*pb.ResponseHeader, error) {
	ctx, cancel := context.WithTimeout(ctx, m.cfg.Timeout)
	defer cancel()
	stream, err := pb.NewWatchClient(m.conn).Watch(ctx)
	if err != nil {
		return nil, err
	}
	// If this fails, Recv gives the reason.
	_ = stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: &pb.WatchCreateRequest{Key: anyKey}}})
	reply, err := stream.Recv()
	return reply.GetHeader(), err
}
