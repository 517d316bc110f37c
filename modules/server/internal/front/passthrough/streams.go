package passthrough

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/server/internal/front/api"
)

const (
	// progressPatience is how long a switch waits for a watch stream's progress notification.
	// etcd sends none if the stream has no watcher, or one that is behind.
	progressPatience = 500 * time.Millisecond
	// everyWatcher is the watch ID in the answer to a progress request.
	everyWatcher = -1
	// maxProgressBytes is more than such an answer has.
	maxProgressBytes = 128
)

var codec = api.Codec()

// inbox reads a client's requests on a goroutine of its own, so that a side's wait for the
// next one can be interrupted. That goroutine ends with the call.
type inbox struct {
	requests chan mem.BufferSlice
	// err is set before requests is closed.
	err error
}

func openInbox(stream grpc.ServerStream) *inbox {
	in := &inbox{requests: make(chan mem.BufferSlice)}
	go func() {
		defer close(in.requests)
		for in.err == nil {
			var request mem.BufferSlice
			if in.err = stream.RecvMsg(&request); in.err != nil {
				return
			}
			select {
			case in.requests <- request:
			case <-stream.Context().Done():
				in.err = context.Cause(stream.Context())
			}
		}
	}()
	return in
}

// next reads a request. Once a turn is over it takes none, and returns errSwitched.
func (in *inbox) next(ctx context.Context, t *turn, into any) error {
	if t.over.Err() != nil {
		return errSwitched
	}
	select {
	case request, open := <-in.requests:
		if !open {
			return in.err
		}
		return decodeRequest(request, into)
	case <-t.over.Done():
		return errSwitched
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// decodeRequest frees request, and fails with gRPC's text.
func decodeRequest(request mem.BufferSlice, into any) error {
	defer request.Free()
	if err := codec.Unmarshal(request, into); err != nil {
		return status.Errorf(codes.Internal, "grpc: failed to unmarshal the received message: %v", err)
	}
	return nil
}

// serveKeepAlive gives the stream to each side in turn. To the old side it seems that the
// client has finished sending, so that side answers all that it has taken, and returns.
func (s *Switch) serveKeepAlive(method string, stream grpc.ServerStream) error {
	in := openInbox(stream)
	for {
		t := s.enter()
		ctx, _, leave := t.bound(stream.Context(), patience)
		part := &renewals{boundedStream: boundedStream{stream, ctx}, inbox: in, turn: t}
		err := causeOr(ctx, t.side.ServeStream(method, part))
		if leave(); err != nil || !part.cut.Load() {
			return err
		}
	}
}

// renewals is the part of a LeaseKeepAlive stream that falls in one turn.
type renewals struct {
	boundedStream
	inbox *inbox
	turn  *turn
	// cut is set if a switch, and not the client, has ended the requests.
	cut atomic.Bool
}

func (r *renewals) RecvMsg(request any) error {
	err := r.inbox.next(r.ctx, r.turn, request)
	if errors.Is(err, errSwitched) {
		r.cut.Store(true)
		return io.EOF
	}
	return err
}

// serveWatch ends the stream at a switch. It first asks for a progress notification, without
// which an idle watcher would resume from an old revision, which may be compacted.
func (s *Switch) serveWatch(method string, stream grpc.ServerStream) error {
	t := s.enter()
	ctx, end, leave := t.bound(stream.Context(), progressPatience)
	defer leave()
	return causeOr(ctx, t.side.ServeStream(method, &watchStream{
		boundedStream: boundedStream{stream, ctx}, inbox: openInbox(stream), turn: t, end: end,
	}))
}

type watchStream struct {
	boundedStream
	inbox *inbox
	turn  *turn
	end   context.CancelCauseFunc
	// asked is set once the side has been given the progress request.
	asked atomic.Bool
}

func (w *watchStream) RecvMsg(request any) error {
	// That the client has finished sending means nothing to either side, and is kept from it.
	if err := w.inbox.next(w.ctx, w.turn, request); !errors.Is(err, errSwitched) && !errors.Is(err, io.EOF) {
		return err
	}
	if w.asked.Load() {
		<-w.ctx.Done()
		return context.Cause(w.ctx)
	}
	select {
	case <-w.turn.over.Done():
	case <-w.ctx.Done():
		return context.Cause(w.ctx)
	}
	w.asked.Store(true)
	progress, err := codec.Marshal(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_ProgressRequest{ProgressRequest: &pb.WatchProgressRequest{}}})
	if err != nil {
		return err
	}
	return decodeRequest(progress, request)
}

func (w *watchStream) SendMsg(response any) error {
	if w.asked.Load() && isProgress(response) {
		defer w.end(errSwitched)
	}
	return w.boundedStream.SendMsg(response)
}

// isProgress reports whether a response, which may be encoded, answers a progress request.
func isProgress(response any) bool {
	decoded, _ := response.(*pb.WatchResponse)
	if encoded, is := response.(mem.BufferSlice); is && encoded.Len() <= maxProgressBytes {
		decoded = new(pb.WatchResponse)
		if codec.Unmarshal(encoded, decoded) != nil {
			return false
		}
	}
	return decoded.GetWatchId() == everyWatcher && !decoded.GetCreated() && !decoded.GetCanceled()
}

// serveHealthWatch puts the client's question to each side in turn. A balancer would take
// the end of this stream for the member's failure.
func (s *Switch) serveHealthWatch(method string, stream grpc.ServerStream) error {
	var encoded mem.BufferSlice
	if err := stream.RecvMsg(&encoded); err != nil {
		return err
	}
	question := encoded.Materialize()
	encoded.Free()
	for {
		t := s.enter()
		ctx, _, leave := t.bound(stream.Context(), 0)
		err := causeOr(ctx, t.side.ServeStream(method, &oneRequest{boundedStream: boundedStream{stream, ctx}, request: question}))
		if leave(); !errors.Is(err, errSwitched) {
			return err
		}
	}
}

// oneRequest is a stream whose only request has already been read.
type oneRequest struct {
	boundedStream
	request mem.SliceBuffer
	taken   bool
}

func (o *oneRequest) RecvMsg(request any) error {
	if o.taken {
		return io.EOF
	}
	o.taken = true
	return decodeRequest(mem.BufferSlice{o.request}, request)
}
