package watch

import (
	"cmp"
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

type watcherState int

const (
	// removed is also the state of a watcher that has not been added yet.
	removed watcherState = iota
	synced
	unsynced
)

// filter says which kinds of event a watcher does not want.
type filter struct{ noPut, noDelete bool }

func (f filter) passes(e mvcc.Event) bool {
	if e.Deleted() {
		return !f.noDelete
	}
	return !f.noPut
}

type watcher struct {
	// These never change once the watcher is added.
	id       watchID
	queue    *queue
	span     mvcc.Span
	start    int64
	filter   filter
	previous bool
	fragment bool
	notify   bool
	// serial orders watchers with equal spans in an index.
	serial uint64
	// changes is what the index of keys said of the span, if the watcher was
	// created in the past.
	changes mvcc.Changes
	// compacted says that the store refused its start, even if that is in the future.
	compacted bool

	// These belong to the stream's goroutine.
	active bool // an event was sent since the last progress tick
	ended  bool // cancelled by compaction; the ID stays taken until the client cancels

	// The dispatcher's lock guards the rest, except that the scanner may read
	// next without it while it scans for the watcher.
	state watcherState
	// next is the first revision not yet sent or queued. While the watcher is
	// synced, everything through the dispatcher's revision counts as queued too.
	next int64
	// taken collects the watcher's events while a batch is made.
	taken []*event
}

// newWatcher makes a watcher of a store that is at revision. One that starts in
// the past skips the history that the index of keys rules out.
func newWatcher(store *mvcc.Store, q *queue, span mvcc.Span, req *pb.WatchCreateRequest, revision int64) (w *watcher, err error) {
	w = &watcher{
		queue: q, span: span, start: req.StartRevision, next: cmp.Or(req.StartRevision, revision+1),
		previous: req.PrevKv, fragment: req.Fragment, notify: req.ProgressNotify,
		filter: filter{
			noPut:    slices.Contains(req.Filters, pb.WatchCreateRequest_NOPUT),
			noDelete: slices.Contains(req.Filters, pb.WatchCreateRequest_NODELETE),
		},
	}
	w.compacted = store.Compacted(w.next) != 0
	if w.next <= revision {
		w.changes, err = store.Changed(span, w.next)
		w.advance(w.changes.First)
	}
	return w, err
}

// advance moves the watcher to a revision, or past it if the span is known not
// to have changed there.
func (w *watcher) advance(to int64) {
	w.next = to
	if to > w.changes.Last {
		w.next = max(to, w.changes.Revision+1)
	}
}
