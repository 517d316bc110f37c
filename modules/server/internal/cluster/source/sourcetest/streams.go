package sourcetest

import (
	"errors"
	"io"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/grpc"

	"github.com/rungkv/rung/modules/server/internal/state/backup"
)

func (n *Node) watch(from int64, stream grpc.ServerStream) error {
	ctx := stream.Context()
	err := stream.SendMsg(&pb.WatchResponse{Created: true})
	for revisions := n.Keys.Cursor(from); err == nil; {
		applied := n.Machine.Position().Index
		if compacted := n.Keys.CompactRevision(); revisions.Next() < compacted {
			return stream.SendMsg(&pb.WatchResponse{Canceled: true, CompactRevision: compacted})
		}
		changed, failure := revisions.Take(ctx)
		if failure != nil {
			return failure
		}
		if len(changed) == 0 {
			err = n.Machine.WaitApplied(ctx, applied+1)
			continue
		}
		reply := new(pb.WatchResponse)
		for _, kv := range changed {
			e := &mvccpb.Event{Kv: kv}
			if reply.Events = append(reply.Events, e); kv.Version == 0 {
				e.Type = mvccpb.DELETE
			}
		}
		err = stream.SendMsg(reply)
	}
	return err
}

// keepAlive is as hard on its client as etcd's proxy may be. It answers what has come
// within a moment in reverse and twice, and drops what it owes when the client closes.
// It returns nil only if the client has closed the stream, and not cancelled it.
func (n *Node) keepAlive(first *pb.LeaseKeepAliveRequest, stream grpc.ServerStream) error {
	asked, ended := make(chan int64), make(chan error, 1)
	go func() {
		for {
			var r pb.LeaseKeepAliveRequest
			if err := stream.RecvMsg(&r); err != nil {
				ended <- err
				return
			}
			select {
			case asked <- r.ID:
			case <-stream.Context().Done():
			}
		}
	}()
	for owed := []int64{first.ID}; ; {
		select {
		case id := <-asked:
			owed = append(owed, id)
		case <-time.After(time.Millisecond):
			for _, id := range slices.Backward(owed) {
				for range 2 {
					if err := stream.SendMsg(&pb.LeaseKeepAliveResponse{ID: id, TTL: n.Leases.TTL(id)}); err != nil {
						return err
					}
				}
			}
			owed = nil
		case err := <-ended:
			if errors.Is(err, io.EOF) {
				return nil
			}
			return err
		}
	}
}

func (n *Node) snapshot(stream grpc.ServerStream) (err error) {
	view, err := n.Machine.View()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, view.Close()) }()
	b, err := backup.Measure(stream.Context(), view)
	if err != nil {
		return err
	}
	return b.Send(stream.Context(), func(r *pb.SnapshotResponse) error { return stream.SendMsg(r) })
}
