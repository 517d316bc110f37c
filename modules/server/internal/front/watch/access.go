package watch

import (
	"context"
	"errors"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/auth"
)

// access is what a stream knows of its client's permissions.
type access struct {
	// caller was identified when the latest watcher was created, so the expiry of
	// its token ends no watcher.
	caller *recordpb.Caller
	// checked permits every watcher, unless a later view permitted its creation.
	checked *auth.View
	// unsubscribe keeps the end of checked from waking the stream.
	unsubscribe func() bool
}

// checkAccess ends the watchers that the client may no longer have. It runs between
// the collection of events and their sending, so it finds permissions that are at
// least as new as any of them.
func (s *stream) checkAccess() error {
	view := s.service.cfg.Auth.View()
	if view == s.access.checked {
		return nil
	}
	s.access.close()
	s.access.checked, s.access.unsubscribe = view, context.AfterFunc(view.Current(), s.queue.wake.Raise)

	var lost []*watcher
	var refusal error
	permitted := false
	for _, w := range s.watchers {
		if w.ended {
			continue
		}
		if err := s.service.cfg.Auth.CheckRange(s.access.caller, w.span.Start, w.rangeEnd()); err != nil {
			lost, refusal = append(lost, w), err
		} else {
			permitted = true
		}
	}
	if refusal != nil && !permitted {
		// etcd's Go client passes on the error of a stream, but not the reason for a cancellation.
		return streamRefusal(refusal)
	}
	for _, w := range lost {
		s.remove(w)
		if err := s.send(w.id, s.observeRevision(), &pb.WatchResponse{Canceled: true, CancelReason: refusal.Error()}); err != nil {
			return err
		}
	}
	return nil
}

// streamRefusal is Unavailable if a new login may help. etcd's clients then log in
// and resume their watchers, or report why they could not.
func streamRefusal(refusal error) error {
	if errors.Is(refusal, rpctypes.ErrGRPCPermissionDenied) {
		return refusal
	}
	return status.Errorf(codes.Unavailable, "%s; log in again, and resume the watch", status.Convert(refusal).Message())
}

func (a *access) close() {
	if a.unsubscribe != nil {
		a.unsubscribe()
	}
}

// rangeEnd returns the end of the watcher's span as a request would give it.
func (w *watcher) rangeEnd() []byte {
	if w.span.End == nil {
		return []byte{0}
	}
	return w.span.End
}
