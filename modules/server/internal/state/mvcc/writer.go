package mvcc

import (
	"cmp"
	"math"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/format/tables"
)

// Options is what a [Writer] needs to know about one command.
type Options struct {
	// Compress allows new values to be stored compressed.
	Compress bool
	// Unanswered says that nobody waits for the response, which may then be
	// incomplete or nil. The command's effects and refusals are the same.
	Unanswered bool
	// MaxResponseBytes, unless it is zero, bounds the memory for the keys in the
	// response. See [ErrResponseTooLarge].
	MaxResponseBytes int64
	// LeaseExists reports whether a key may be attached to a lease. If it is
	// nil, no lease exists.
	LeaseExists func(id int64) bool
}

// Writer applies commands to one batch; each command that changes a key makes
// one revision. The caller then calls Flush, commits the batch and calls
// Publish. Until Publish the store is unchanged, so a Writer may be dropped
// together with its batch.
//
// A gRPC status error is a refusal that wrote nothing, except [ErrResponseTooLarge].
// After any other error the batch must be discarded.
//
// The store keeps the keys and values of requests
// and shares those of responses, so neither may be modified.
type Writer struct {
	reader
	scratch
	store *Store
	base  *view
	batch backend.Batch

	// RecentChanges lets the commands that follow store a key's earlier changes in Keys.
	RecentChanges bool

	// sub counts the changes of the command in progress.
	sub uint32
	// room is what its response may still take, and tooLarge says that it needed more.
	room     fixedAllowance
	tooLarge bool

	// held measures the changes in memory.
	held   int
	events []Event
	done   operations
	// reload says that the batch has changed the store in ways that events do not tell.
	reload bool
}

// scratch is memory that a Writer hands on to the next, if it publishes.
type scratch struct {
	compressor
	buf       []byte
	rowKey    []byte
	uncounted []keyTally
	heads     map[string]*head
	buckets   *bucketCache
}

// maxSpareHeads keeps one huge batch from pinning its memory.
const maxSpareHeads = 4096

// Writer starts writing to b, a new batch of the loaded backend.
func (s *Store) Writer(b backend.Batch) *Writer {
	base := s.current.Get()
	w := newWriter(b, base.state, base.cache, s.spare)
	w.store, w.base, s.spare = s, base, scratch{}
	return w
}

func newWriter(b backend.Batch, from state, c *cache, spare scratch) *Writer {
	if spare.heads == nil {
		spare.heads, spare.buckets = map[string]*head{}, newBucketCache()
	}
	return &Writer{reader: reader{state: from, src: b, cache: c, changed: spare.heads}, scratch: spare, batch: b}
}

// Revision returns the revision that the commands so far have reached.
func (w *Writer) Revision() int64 { return w.state.Revision }

// Flush writes what the Writer has held back. Call it last before the commit.
func (w *Writer) Flush() error {
	if err := w.settleCounts(); err != nil {
		return err
	}
	if w.base != nil && w.state == w.base.state && !w.reload {
		return nil
	}
	w.buf = w.append(w.buf[:0])
	return w.batch.Put(tables.Store, stateKey, w.buf)
}

// Publish shows the committed batch to readers, and then to the observer. It
// ends the Writer. Even without changes it renews the store's view, which lets
// the engine free what other writes have replaced.
func (w *Writer) Publish() error {
	s, base := w.store, w.base
	s.metrics.add(w.done)
	if w.reload {
		return s.Load(base.from.backend)
	}
	open, err := base.from.backend.View()
	if err != nil {
		return err
	}
	next := base.reader
	next.state, next.cache = w.state, w.cache
	if len(w.changed) > 0 || w.forgot {
		next.generation = w.cache.update(w.changed)
	}
	if len(w.longKeys) > 0 {
		w.cache.stems.update(w.longKeys, w.CompactRevision)
	}
	s.publish(base.from, open, next)
	if w.CompactRevision != base.CompactRevision || w.completed != base.completed {
		s.signalCompaction()
	}
	if len(w.events) > 0 || w.forgot {
		s.writes.Note()
		s.notify(Update{Revision: w.Revision(), Events: w.events, Reloaded: w.forgot})
	}
	if len(w.heads) <= maxSpareHeads && !w.forgot {
		clear(w.heads)
		s.spare = w.scratch
	}
	return nil
}

// Put applies req.
func (w *Writer) Put(req *pb.PutRequest, opts Options) (*pb.PutResponse, error) {
	if err := w.checkPut(req, opts); err != nil {
		return nil, err
	}
	w.begin(opts)
	resp, err := w.put(req, opts)
	return answer(w, resp, err)
}

// DeleteRange applies req.
func (w *Writer) DeleteRange(req *pb.DeleteRangeRequest, opts Options) (*pb.DeleteRangeResponse, error) {
	w.begin(opts)
	resp, err := w.deleteRange(req, opts)
	return answer(w, resp, err)
}

// begin starts a command.
func (w *Writer) begin(opts Options) {
	w.sub, w.room, w.tooLarge = 0, fixedAllowance(cmp.Or(opts.MaxResponseBytes, math.MaxInt64)), false
}

// Compact makes the revisions below req's unreadable at once.
// [Store.RunCompaction] removes their rows later.
func (w *Writer) Compact(req *pb.CompactionRequest) (*pb.CompactionResponse, error) {
	switch {
	case req.Revision <= w.CompactRevision:
		return nil, rpctypes.ErrGRPCCompacted
	case req.Revision > w.Revision():
		return nil, rpctypes.ErrGRPCFutureRev
	}
	w.formerCompaction, w.CompactRevision = w.CompactRevision, req.Revision
	return &pb.CompactionResponse{Header: w.header()}, nil
}

func (r *reader) checkPut(req *pb.PutRequest, opts Options) error {
	if len(req.Key) == 0 {
		return rpctypes.ErrGRPCEmptyKey
	}
	if req.Lease != 0 && (opts.LeaseExists == nil || !opts.LeaseExists(req.Lease)) {
		return rpctypes.ErrGRPCLeaseNotFound
	}
	if !req.IgnoreValue && !req.IgnoreLease {
		return nil
	}
	h, err := r.head(req.Key)
	if err == nil && !h.live() {
		return rpctypes.ErrGRPCKeyNotFound
	}
	return err
}

func (w *Writer) put(req *pb.PutRequest, opts Options) (*pb.PutResponse, error) {
	w.done.puts++
	w.done.putBytes += len(req.Key) + len(req.Value)
	old, err := w.head(req.Key)
	wantPrev := err == nil && req.PrevKv && w.answering(opts, responseBytes(req.Key, old.size))
	if err == nil && (wantPrev || req.IgnoreValue) {
		old, err = w.withValue(old)
	}
	if err != nil {
		return nil, err
	}
	it := item{meta: meta{at: w.nextLink(), version: old.version + 1, created: old.created, lease: req.Lease}, key: req.Key, value: req.Value}
	if !old.live() {
		it.created = it.at.revision
	}
	if req.IgnoreValue {
		it.value = old.value
	}
	if req.IgnoreLease {
		it.lease = old.lease
	}
	it.size = len(it.value)
	if err := w.change(old, it, opts.Compress); err != nil {
		return nil, err
	}
	if opts.Unanswered {
		return nil, nil
	}
	resp := &pb.PutResponse{Header: w.header()}
	if wantPrev && old.live() {
		resp.PrevKv = old.keyValue()
	}
	return resp, nil
}

// nextLink names the next change. A command's first change opens its revision.
func (w *Writer) nextLink() link {
	if w.sub == 0 {
		w.state.Revision++
	}
	w.sub++
	return link{w.Revision(), w.sub - 1}
}

// change writes a key's new item, it, to every table. old is the key's present head.
func (w *Writer) change(old *head, it item, compress bool) error {
	h := old.successor(it)
	if w.RecentChanges && old.stored() {
		h.follow(old)
	}
	w.addToChangeSum(&h.item)
	r := row{meta: it.meta, prev: old.at, skip: h.skip(), key: it.key, payload: it.value}
	if old.live() {
		r.flags |= flagReplaces
	}
	if compress {
		if block, pays := w.compress(it.value); pays {
			r.flags, r.payload = r.flags|flagCompressed, block
		}
	}
	w.rowKey, w.buf = it.at.appendKey(w.rowKey[:0]), r.append(w.buf[:0])
	if err := w.batch.Put(tables.History, w.rowKey, w.buf); err != nil {
		return err
	}
	name := indexKey(it.key)
	w.buf = h.append(w.buf[:0])
	if err := w.batch.Put(tables.Keys, name, w.buf); err != nil {
		return err
	}
	if err := w.moveLease(name, old.lease, it.lease); err != nil {
		return err
	}

	t := tally{live: oneIf(h.live()) - oneIf(old.live()), rows: oneIf(!old.stored()), changed: it.at.revision}
	if t.live != 0 || t.rows != 0 {
		w.uncounted = append(w.uncounted, keyTally{it.key, t})
		w.noteLongKey(it.key, h)
	}
	w.Keys += t.live
	w.LogicalBytes += r.logicalBytes()
	return w.remember(old, h)
}

func oneIf(b bool) int64 {
	if b {
		return 1
	}
	return 0
}
