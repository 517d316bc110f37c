package watch

import (
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// watchID names a watcher within its stream.
type watchID int64

const (
	// autoID in a request lets the server choose.
	autoID watchID = 0
	// noID is in responses that concern no single watcher.
	noID watchID = -1
)

type watcher struct {
	// These never change.
	id       watchID
	mailbox  *mailbox
	span     mvcc.Span
	start    int64
	previous bool
	fragment bool
	notify   bool
	noPut    bool
	noDelete bool

	// These belong to the stream's goroutine.
	active bool // an event was sent since the last progress tick
	ended  bool // cancelled by compaction; the ID stays taken until the client cancels

	// The hub's lock guards the rest, except that the stream's goroutine owns
	// next while the watcher is behind.
	live bool
	// next is the first revision not yet sent or queued. While the watcher is
	// live, everything through the hub's revision counts as queued too.
	next  int64
	queue []*event
	// serial orders watchers with equal spans in the index.
	serial uint64
}

func newWatcher(id watchID, box *mailbox, span mvcc.Span, req *pb.WatchCreateRequest, revision int64) *watcher {
	w := &watcher{
		id: id, mailbox: box, span: span, start: req.StartRevision, next: req.StartRevision,
		previous: req.PrevKv, fragment: req.Fragment, notify: req.ProgressNotify,
		noPut:    slices.Contains(req.Filters, pb.WatchCreateRequest_NOPUT),
		noDelete: slices.Contains(req.Filters, pb.WatchCreateRequest_NODELETE),
	}
	if w.start == 0 {
		w.next = revision + 1
	}
	return w
}

func (w *watcher) wants(e mvcc.Event) bool {
	if e.Deleted() {
		return !w.noDelete
	}
	return !w.noPut
}
