package differential

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

// Servers may batch events and interleave watchers as they like, so what is
// compared is each watcher's own sequence, up to a progress notification.

// progressRetry is how often progress is asked for: etcd ignores the request
// while a watcher is behind.
const progressRetry = 20 * time.Millisecond

type streamID int

type watchStream struct {
	client    pb.Watch_WatchClient
	cancel    context.CancelFunc
	responses chan *pb.WatchResponse // closed after err is set
	err       error
	// creating is the request that the next creation answers.
	creating *pb.WatchCreateRequest
	live     map[int64]*pb.WatchCreateRequest
	// seen holds what each watcher has received since the last report.
	seen map[int64][]string
}

func (w *watchStream) receive() {
	defer close(w.responses)
	for {
		var response *pb.WatchResponse
		if response, w.err = w.client.Recv(); w.err != nil {
			return
		}
		w.responses <- response
	}
}

func (w *watchStream) has(id int64) bool { return w.live[id] != nil }

func (w *watchStream) close() {
	w.cancel()
	for range w.responses { // until receive has returned
		continue
	}
}

// send leaves it to receive to report why a stream has ended.
func (w *watchStream) send(request *pb.WatchRequest) { _ = w.client.Send(request) }

func (w *watchStream) requestCancel(id int64) {
	w.send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CancelRequest{CancelRequest: &pb.WatchCancelRequest{WatchId: id}}})
}

// note records a response, unless it only reports progress.
func (w *watchStream) note(r *pb.WatchResponse) {
	id := r.WatchId
	switch {
	case r.Created:
		if !r.Canceled {
			w.live[id] = w.creating
		}
		w.seen[id] = append(w.seen[id], text(normalize(r)))
	case r.Canceled && w.has(id):
		delete(w.live, id)
		w.seen[id] = append(w.seen[id], text(normalize(r)))
		if r.CompactRevision != 0 {
			// etcd reports no progress on a stream until such a watcher is removed.
			w.requestCancel(id)
		}
	}
	for _, event := range r.Events {
		w.seen[id] = append(w.seen[id], text(event))
	}
}

// await notes responses until one is the last, calling idle whenever none has
// come for a while.
func (w *watchStream) await(ctx context.Context, idle func(), last func(*pb.WatchResponse) bool) error {
	for {
		select {
		case r, open := <-w.responses:
			if !open {
				return w.err
			}
			if w.note(r); last(r) {
				return nil
			}
		case <-time.After(progressRetry):
			idle()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (w *watchStream) report() answer {
	var b strings.Builder
	for _, id := range slices.Sorted(maps.Keys(w.seen)) {
		fmt.Fprintf(&b, "\n\twatcher %d:\n\t\t%s", id, strings.Join(w.seen[id], "\n\t\t"))
	}
	clear(w.seen)
	return answer(b.String())
}

// openWatch is a step that opens a stream and creates watchers on it. What they
// receive is reported by the next drainWatch.
type openWatch struct {
	by       user
	stream   streamID
	watchers []*pb.WatchCreateRequest
}

func (o openWatch) String() string {
	description := fmt.Sprintf("open watch stream %d as %q with", o.stream, o.by)
	for _, watcher := range o.watchers {
		description += " " + text(watcher)
	}
	return description
}

func (o openWatch) take(ctx context.Context, s *session) answer {
	lifetime, cancel := context.WithCancel(s.as(context.WithoutCancel(ctx), o.by))
	client, err := pb.NewWatchClient(s.conn).Watch(lifetime)
	if err != nil {
		cancel()
		return failure(err)
	}
	w := &watchStream{client: client, cancel: cancel, responses: make(chan *pb.WatchResponse), live: map[int64]*pb.WatchCreateRequest{}, seen: map[int64][]string{}}
	s.streams[o.stream] = w
	go w.receive()
	for _, watcher := range o.watchers {
		w.creating = watcher
		w.send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: watcher}})
		if err := w.await(ctx, func() {}, (*pb.WatchResponse).GetCreated); err != nil {
			return failure(err)
		}
	}
	return "open"
}

// drainWatch is a step that reports what a stream's watchers have received up
// to the present revision.
type drainWatch streamID

func (d drainWatch) String() string { return fmt.Sprintf("drain watch stream %d", d) }

func (d drainWatch) take(ctx context.Context, s *session) answer {
	w := s.streams[streamID(d)]
	if len(w.live) == 0 {
		return w.report()
	}
	ask := func() {
		w.send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_ProgressRequest{ProgressRequest: &pb.WatchProgressRequest{}}})
	}
	ask()
	err := w.await(ctx, ask, func(r *pb.WatchResponse) bool {
		return len(w.live) == 0 || r.WatchId == -1 && !r.Created && r.Header.GetRevision() >= s.revision
	})
	if err != nil {
		return failure(err) + w.report()
	}
	return w.report()
}

// closeWatch is a step that cancels a stream's watchers and closes it.
type closeWatch streamID

func (c closeWatch) String() string { return fmt.Sprintf("cancel the watchers of stream %d", c) }

func (c closeWatch) take(ctx context.Context, s *session) answer {
	w := s.streams[streamID(c)]
	delete(s.streams, streamID(c))
	defer w.close()
	for _, id := range slices.Sorted(maps.Keys(w.live)) {
		w.requestCancel(id)
		if err := w.await(ctx, func() {}, func(*pb.WatchResponse) bool { return !w.has(id) }); err != nil {
			return failure(err)
		}
	}
	return w.report()
}
