package passthrough

import (
	"context"
	"errors"
	"io"
	"strings"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
)

const (
	// progressPatience is how long a switch waits for a watch stream's progress notification.
	// etcd sends none if the stream has no watcher, or one that is behind.
	progressPatience = 500 * time.Millisecond
	// everyWatcher is the watch ID in the answer to a progress request.
	everyWatcher = -1
	// maxNoticeBytes is more than such an answer has, or a refusal of a token.
	maxNoticeBytes = 256
)

var (
	badToken = rpctypes.ErrorDesc(rpctypes.ErrGRPCInvalidAuthToken)
	// errLogInAgain has the text on which some clients log in again, and the code on which
	// clientv3 does so and resumes. A refused watcher it gives up for good.
	errLogInAgain = status.Error(codes.Unavailable, badToken)
)

// serveWatch ends the stream at a switch. It first asks for a progress notification, without
// which an idle watcher would resume from an old revision, which may be compacted.
func (s *Switch) serveWatch(method string, stream grpc.ServerStream) error {
	t := s.enter()
	ctx, end, leave := t.bound(stream.Context(), s.progressPatience)
	defer leave()
	return causeOr(ctx, t.side.ServeStream(method, &watchStream{
		boundedStream: boundedStream{stream, ctx}, inbox: openInbox(stream), turn: t, end: end, stray: s.strays.isRecent(ctx, t),
	}))
}

type watchStream struct {
	boundedStream
	inbox *inbox
	turn  *turn
	end   context.CancelCauseFunc
	// stray is set if the client may have just logged in with a token that this side does not know.
	stray bool
	// asked is set once the side has been given the progress request.
	asked atomic.Bool
}

func (w *watchStream) RecvMsg(request any) error {
	// That the client has finished sending means nothing to either side, and is kept from it.
	if err := w.inbox.next(w.ctx, w.turn, request); !errors.Is(err, errSwitched) && !errors.Is(err, io.EOF) {
		return err
	}
	over := w.turn.over.Done()
	if w.asked.Load() {
		over = nil
	}
	select {
	case <-over:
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
	if asked := w.asked.Load(); asked || w.stray {
		switch notice := asNotice(response); {
		case w.stray && strings.HasSuffix(notice.GetCancelReason(), badToken):
			w.end(errLogInAgain)
			return errLogInAgain
		case asked && notice.GetWatchId() == everyWatcher && !notice.GetCreated() && !notice.GetCanceled():
			defer w.end(errSwitched)
		}
	}
	return w.boundedStream.SendMsg(response)
}

// asNotice returns a response, which may be encoded. It returns nil for one that is too
// large to be worth decoding.
func asNotice(response any) *pb.WatchResponse {
	if encoded, is := response.(mem.BufferSlice); is && encoded.Len() > maxNoticeBytes {
		return nil
	}
	notice, err := peek[pb.WatchResponse](response)
	if err != nil {
		return nil
	}
	return notice
}
