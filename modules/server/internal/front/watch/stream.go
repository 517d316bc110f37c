package watch

import (
	"context"
	"math/rand/v2"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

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
	queue    *queue
	watchers map[watchID]*watcher
	nextID   watchID
	access   access
	// keyBytes is the size of the watchers' keys and range ends.
	keyBytes int

	// floor is the lowest revision that progress may report: the store's, when
	// the stream last looked or its history was last read.
	floor int64
	// progressAsked and progressDue say that a progress request, or the
	// periodic notifications, are still to be answered.
	progressAsked, progressDue bool
}

func newStream(s *Service, conn pb.Watch_WatchServer, disconnect func()) *stream {
	q := newQueue(s.budget, disconnect)
	return &stream{sender: sender{service: s, conn: conn, account: q.account}, queue: q, watchers: map[watchID]*watcher{}}
}

func (s *stream) serve(ctx context.Context, requests <-chan *pb.WatchRequest) error {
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
		case <-s.queue.wake:
		case <-ctx.Done():
			return ctx.Err()
		}
		if err := s.advance(); err != nil {
			return err
		}
	}
}

func (s *stream) close() {
	s.access.close()
	for _, w := range s.watchers {
		s.remove(w)
	}
	s.service.dispatcher.close(s.queue)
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
	if reason == "" && s.service.cfg.Store.PastAJump(req.StartRevision) {
		// The member may only be behind. If it cannot tell, the client resumes elsewhere.
		if err := s.service.cfg.CatchUp(ctx); err != nil {
			return err
		}
	}
	revision := s.observeRevision()
	if reason != "" {
		return s.refuse(revision, reason)
	}
	w, err := newWatcher(s.service.cfg.Store, s.queue, span, req, revision)
	if err != nil {
		return err
	}
	if reason := s.count(w); reason != "" {
		return s.refuse(revision, reason)
	}
	if id == autoID {
		for s.watchers[s.nextID] != nil {
			s.nextID++
		}
		id = s.nextID
		s.nextID++
	}
	w.id, s.watchers[id] = id, w
	s.service.dispatcher.add(w)
	return s.send(id, revision, &pb.WatchResponse{Created: true})
}

func (s *stream) refuse(revision int64, reason string) error {
	return s.send(noID, revision, &pb.WatchResponse{Created: true, Canceled: true, CancelReason: reason})
}

// refusal returns the reason not to create a watcher, if there is one.
func (s *stream) refusal(ctx context.Context, req *pb.WatchCreateRequest, span mvcc.Span) string {
	if req.StartRevision < 0 {
		return rpctypes.ErrCompacted.Error()
	}
	caller, err := s.service.cfg.Permit(ctx, req.Key, req.RangeEnd)
	if err != nil {
		return err.Error()
	}
	s.access.caller = caller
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
	s.remove(w)
	return s.send(id, s.observeRevision(), &pb.WatchResponse{Canceled: true})
}

func (s *stream) remove(w *watcher) {
	s.service.dispatcher.remove(w)
	delete(s.watchers, w.id)
	s.uncount(w)
}

// advance sends what the stream has room for, and then progress if that is owed.
func (s *stream) advance() error {
	var wanted progressWanted
	if s.progressAsked || s.progressDue {
		wanted = progressWanted{revision: s.floor, listUnsynced: s.progressDue}
	}
	c, err := s.service.dispatcher.collect(s.queue, wanted)
	if err != nil {
		return err
	}
	if err := s.checkAccess(); err != nil {
		return err
	}
	for i, b := range c.batches {
		if err := s.sendBatch(b); err != nil {
			return err
		}
		c.batches[i] = nil // its memory may be given back while a later send blocks
	}
	if c.revision >= s.floor {
		return s.reportProgress(c)
	}
	if wanted.revision != 0 && s.floor > wanted.revision {
		s.queue.wake.Raise() // to wait for the new floor
	}
	return nil
}

func (s *stream) sendBatch(b *batch) (err error) {
	defer s.account.release(b)
	s.floor = max(s.floor, b.revision)
	for _, d := range b.deliveries {
		switch w := d.to; {
		case s.watchers[w.id] != w: // cancelled since
		case d.compacted != 0:
			w.ended = true
			err = s.send(w.id, 0, &pb.WatchResponse{Canceled: true, CompactRevision: d.compacted})
		default:
			w.active = true
			err = s.deliver(b, d)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// reportProgress sends the progress that is owed. Every watcher that was synced
// at the collection has been sent exactly the events through its revision.
func (s *stream) reportProgress(c collection) error {
	revision := c.revision
	if s.progressDue {
		s.progressDue = false
		if err := s.notifyIdle(revision, c.unsynced); err != nil {
			return err
		}
	}
	if !s.progressAsked || !c.allSynced {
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

func (s *stream) notifyIdle(revision int64, unsynced []*watcher) error {
	for _, w := range unsynced {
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
