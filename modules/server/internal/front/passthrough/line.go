package passthrough

import (
	"bytes"
	"context"
	"errors"
	"io"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/server/internal/front/concurrency"
)

// steps makes the requests of a Lock, a Campaign or an Observe, each on the side whose turn
// it is. Such a call cannot pass through whole: a switch would have to cancel it, and etcd
// would then delete its place in the line.
type steps struct{ *Switch }

func (s steps) Range(ctx context.Context, request *pb.RangeRequest) (*pb.RangeResponse, error) {
	return step[pb.RangeResponse](ctx, s, pb.KV_Range_FullMethodName, request)
}

func (s steps) DeleteRange(ctx context.Context, request *pb.DeleteRangeRequest) (*pb.DeleteRangeResponse, error) {
	return step[pb.DeleteRangeResponse](ctx, s, pb.KV_DeleteRange_FullMethodName, request)
}

func (s steps) Txn(ctx context.Context, request *pb.TxnRequest) (*pb.TxnResponse, error) {
	return step[pb.TxnResponse](ctx, s, pb.KV_Txn_FullMethodName, request)
}

func (s steps) LeaseGrant(ctx context.Context, request *pb.LeaseGrantRequest) (*pb.LeaseGrantResponse, error) {
	return step[pb.LeaseGrantResponse](ctx, s, pb.Lease_LeaseGrant_FullMethodName, request)
}

func step[Response any](ctx context.Context, s steps, method string, request any) (response *Response, err error) {
	t := s.enter()
	defer t.leave()
	response = new(Response)
	if t.own != nil {
		_, err = t.own.Calls.Call(ctx, method, request, response)
	} else {
		err = s.etcd.invoke(ctx, method, request, response)
	}
	return response, err
}

// awaitKey is that of a context's [concurrency.Await], which belongs to the side that has
// permitted the wait.
type awaitKey struct{}

func await(ctx context.Context, key, rangeEnd []byte, from int64) ([]*mvccpb.Event, error) {
	return ctx.Value(awaitKey{}).(concurrency.Await)(ctx, key, rangeEnd, from)
}

// whilePermitted is a [concurrency.WhilePermitted] that begins the wait again after each switch.
func (s *Switch) whilePermitted(call context.Context, needs *pb.TxnRequest, wait func(context.Context, func() error) error) error {
	for {
		t := s.enter()
		ctx, _, leave := t.bound(call, 0)
		var err error
		if t.own != nil {
			err = t.own.WhilePermitted(context.WithValue(ctx, awaitKey{}, t.own.Await), needs, wait)
		} else {
			// etcd checks each step, and the creation of each watch.
			watcher := &etcdWatcher{etcd: s.etcd}
			err = wait(context.WithValue(ctx, awaitKey{}, concurrency.Await(watcher.await)), func() error { return nil })
		}
		err = causeOr(ctx, err)
		if leave(); !errors.Is(err, errSwitched) {
			return err
		}
	}
}

// etcdWatcher awaits changes in etcd, as the client in the context. It keeps its watch until
// that context ends, or other changes are wanted, so an observer outlives its token as in etcd.
type etcdWatcher struct {
	etcd *etcdSide
	// stream is nil, or yields next the changes to the range at or after the revision from.
	stream        grpc.ClientStream
	cancel        context.CancelFunc
	key, rangeEnd []byte
	from          int64
}

func (w *etcdWatcher) await(ctx context.Context, key, rangeEnd []byte, from int64) ([]*mvccpb.Event, error) {
	if w.stream == nil || from != w.from || !bytes.Equal(key, w.key) || !bytes.Equal(rangeEnd, w.rangeEnd) {
		w.close()
		w.key, w.rangeEnd, w.from = key, rangeEnd, from
		if err := w.open(ctx); err != nil {
			return nil, err
		}
	}
	events, err := w.receive()
	if err != nil {
		w.close()
		return nil, err
	}
	w.from = events[len(events)-1].Kv.ModRevision + 1
	return events, nil
}

func (w *etcdWatcher) open(ctx context.Context) (err error) {
	ctx, w.cancel = context.WithCancel(ctx)
	if w.stream, err = w.etcd.open(ctx, pb.Watch_Watch_FullMethodName); err != nil {
		return err
	}
	create := &pb.WatchCreateRequest{Key: w.key, RangeEnd: w.rangeEnd, StartRevision: w.from}
	_ = w.stream.SendMsg(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: create}}) // RecvMsg tells of a failure
	return nil
}

func (w *etcdWatcher) receive() ([]*mvccpb.Event, error) {
	for {
		var response pb.WatchResponse
		switch err := w.stream.RecvMsg(&response); {
		case errors.Is(err, io.EOF):
			return nil, rpctypes.ErrGRPCStopped
		case err != nil:
			return nil, explain(err)
		case response.CompactRevision != 0:
			return nil, rpctypes.ErrGRPCCompacted
		case response.Canceled:
			return nil, refusal(response.CancelReason)
		case len(response.Events) > 0:
			return response.Events, nil
		}
	}
}

func (w *etcdWatcher) close() {
	if w.cancel != nil {
		w.cancel()
	}
	w.stream = nil
}

// refusal turns the reason for which etcd has cancelled a watch into an error. Clients know
// an error by its text alone, which the reason has after the name of a gRPC code.
func refusal(reason string) error {
	if _, text, found := strings.Cut(reason, " desc = "); found {
		reason = text
	}
	return status.Error(codes.Unknown, reason)
}
