package watch

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// etcd's reasons for refusing a watcher.
const (
	reasonEmptyRange  = "mvcc: watcher range is empty"
	reasonDuplicateID = "mvcc: duplicate watch ID provided on the WatchStream"
)

// stream is the state of one gRPC stream. One goroutine owns it.
type stream struct {
	sender
	mailbox  *mailbox
	watchers map[watchID]*watcher
	nextID   watchID
	// behind holds the watchers that read history, in the order of their turns.
	behind []*watcher

	// floor is the lowest revision that progress may report: the store's, when
	// the stream last looked.
	floor int64
	// progressAsked and progressDue say that a progress request, or the
	// periodic notifications, are still to be answered.
	progressAsked, progressDue bool
}

func newStream(s *Service, conn pb.Watch_WatchServer) *stream {
	return &stream{
		sender:   sender{service: s, conn: conn},
		mailbox:  &mailbox{wake: wake.NewSignal()},
		watchers: map[watchID]*watcher{},
	}
}

func (s *stream) serve(ctx context.Context, requests <-chan *pb.WatchRequest) error {
	s.service.streams.Add(1)
	defer s.close()
	// The jitter keeps streams that were opened together from ticking together.
	interval := s.service.cfg.ProgressInterval
	ticker := time.NewTicker(interval + rand.N(interval/10))
	defer ticker.Stop()
	for {
		select {
		case req := <-requests:
			if err := s.handle(ctx, req); err != nil {
				return err
			}
		case <-ticker.C:
			s.progressDue = true
			s.observeRevision()
		case <-s.mailbox.wake:
		case <-ctx.Done():
			return ctx.Err()
		}
		if err := s.advance(ctx); err != nil {
			return err
		}
	}
}

func (s *stream) close() {
	for _, w := range s.watchers {
		s.service.hub.dismiss(w)
	}
	s.service.slowWatchers.Add(-int64(len(s.behind)))
	s.service.watchers.Add(-int64(len(s.watchers)))
	s.service.streams.Add(-1)
}

func (s *stream) observeRevision() int64 {
	s.floor = s.service.cfg.Store.Revision()
	return s.floor
}

func (s *stream) handle(ctx context.Context, req *pb.WatchRequest) error {
	switch {
	case req.GetCreateRequest() != nil:
		return s.create(ctx, req.GetCreateRequest())
	case req.GetCancelRequest() != nil:
		return s.cancel(watchID(req.GetCancelRequest().WatchId))
	case req.GetProgressRequest() != nil:
		s.progressAsked = true
		s.observeRevision()
	}
	return nil
}

func (s *stream) create(ctx context.Context, req *pb.WatchCreateRequest) error {
	if len(req.Key) == 0 {
		req.Key = []byte{0} // the lowest key
	}
	id, span := watchID(req.WatchId), mvcc.NewSpan(req.Key, req.RangeEnd)
	reason := s.refusal(ctx, req, span)
	revision := s.observeRevision()
	if reason != "" {
		return s.send(noID, revision, &pb.WatchResponse{Created: true, Canceled: true, CancelReason: reason})
	}
	if id == autoID {
		for s.watchers[s.nextID] != nil {
			s.nextID++
		}
		id = s.nextID
		s.nextID++
	}
	w := newWatcher(id, s.mailbox, span, req, revision)
	s.watchers[id] = w
	s.service.watchers.Add(1)
	s.place(w)
	return s.send(id, revision, &pb.WatchResponse{Created: true})
}

// refusal returns the reason not to create a watcher, if there is one.
func (s *stream) refusal(ctx context.Context, req *pb.WatchCreateRequest, span mvcc.Span) string {
	if req.StartRevision < 0 {
		return rpctypes.ErrCompacted.Error()
	}
	if err := s.service.cfg.Permit(ctx, req.Key, req.RangeEnd); err != nil {
		return err.Error()
	}
	if span.Empty() {
		return reasonEmptyRange
	}
	if id := watchID(req.WatchId); id != autoID && s.watchers[id] != nil {
		return reasonDuplicateID
	}
	return ""
}

func (s *stream) cancel(id watchID) error {
	w := s.watchers[id]
	if w == nil {
		return nil
	}
	s.service.hub.dismiss(w)
	delete(s.watchers, id)
	s.service.watchers.Add(-1)
	if i := slices.Index(s.behind, w); i >= 0 {
		s.behind = slices.Delete(s.behind, i, i+1)
		s.service.slowWatchers.Add(-1)
	}
	return s.send(id, s.observeRevision(), &pb.WatchResponse{Canceled: true})
}

// place makes w live, or else gives it a turn at reading history.
func (s *stream) place(w *watcher) {
	if !s.service.hub.admit(w) {
		s.markBehind(w)
	}
}

func (s *stream) markBehind(w *watcher) {
	s.behind = append(s.behind, w)
	s.service.slowWatchers.Add(1)
}

// advance sends what is queued, then progress if that is owed, then one page
// of history.
func (s *stream) advance(ctx context.Context) error {
	var awaited int64
	if s.progressAsked || s.progressDue {
		awaited = s.floor
	}
	m := s.service.hub.collect(s.mailbox, awaited)
	for _, w := range m.dropped {
		if s.watchers[w.id] == w {
			s.markBehind(w)
		}
	}
	if err := s.deliver(m.deliveries, 0); err != nil {
		return err
	}
	if m.revision >= s.floor {
		if err := s.reportProgress(m.revision); err != nil {
			return err
		}
	}
	if len(s.behind) == 0 {
		return nil
	}
	s.mailbox.wake.Raise() // come back, but let requests have their turn
	return s.catchUp(ctx)
}

// catchUp gives the first watcher that is behind one page of history.
func (s *stream) catchUp(ctx context.Context) error {
	w := s.behind[0]
	s.behind[0], s.behind = nil, s.behind[1:]
	s.service.slowWatchers.Add(-1)

	page, err := s.service.cfg.Store.Events(ctx, w.span, w.next, w.previous)
	if err != nil {
		return err
	}
	if w.next < page.CompactRevision {
		w.ended = true
		return s.send(w.id, 0, &pb.WatchResponse{Canceled: true, CompactRevision: page.CompactRevision})
	}
	s.floor, w.next = page.Revision, page.Next
	// Before sending, which may block while the hub moves on.
	if page.Next > page.Revision {
		s.place(w)
	} else {
		s.markBehind(w)
	}

	events, slab := make([]*event, 0, len(page.Events)), make([]event, len(page.Events))
	for i, change := range page.Events {
		if w.wants(change) {
			slab[i].Event = change
			events = append(events, &slab[i])
		}
	}
	return s.deliver([]delivery{{w, events}}, page.Revision)
}

// reportProgress sends the progress that is owed. Every watcher that is not
// behind has been sent exactly the events through revision.
func (s *stream) reportProgress(revision int64) error {
	if s.progressDue {
		s.progressDue = false
		if err := s.notifyIdle(revision); err != nil {
			return err
		}
	}
	if !s.progressAsked || len(s.behind) > 0 {
		return nil
	}
	s.progressAsked = false
	// A client resumes from the revision reported, so like etcd, say nothing
	// while that is below a watcher's start.
	watching := false
	for _, w := range s.watchers {
		if w.start > revision {
			return nil
		}
		watching = watching || !w.ended
	}
	if !watching {
		return nil
	}
	return s.send(noID, revision, new(pb.WatchResponse))
}

func (s *stream) notifyIdle(revision int64) error {
	for _, w := range s.behind {
		w.active = true
	}
	for _, w := range s.watchers {
		if w.notify && !w.active && !w.ended && w.start <= revision {
			if err := s.send(w.id, revision, new(pb.WatchResponse)); err != nil {
				return err
			}
		}
		w.active = false
	}
	return nil
}
