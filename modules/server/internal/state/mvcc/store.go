package mvcc

import (
	"context"
	"sync"
	"sync/atomic"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/base/limit"
	"github.com/rungkv/rung/modules/server/internal/base/pace"
	"github.com/rungkv/rung/modules/server/internal/state/published"
)

// Store is the multi-version key-value store. Reads are safe for concurrent
// use. The caller serializes Load, Close and the life of each [Writer].
type Store struct {
	in       *published.State
	current  published.Part[view]
	observer atomic.Pointer[func(Update)]
	// delay is set by [Store.DelayRemoval].
	delay   func(context.Context, int64)
	delayed atomic.Bool
	// awaiting counts the calls of [Store.DemandCompaction].
	awaiting atomic.Int64

	// writes notes each change of a key.
	writes  pace.Activity
	hashing *limit.Queue
	metrics *storeMetrics

	// spare is the last Writer's working memory.
	spare scratch
	// changeSum is for [Writer.ChangeSum].
	changeSum uint64

	mu sync.Mutex
	// compaction is closed and replaced when a compaction is ordered or
	// completed, and when the backend changes.
	compaction chan struct{}
}

// attachment is the store's use of one backend.
type attachment struct {
	backend backend.Backend
	// loads is for [Store.Loads].
	loads uint64
	// holds counts open views. The newest view is open until it is replaced.
	holds    atomic.Int64
	released chan struct{}
	// beforeCompaction is the hash through the newest compaction's revision, as it was
	// before that compaction. It is set before any row is removed.
	beforeCompaction atomic.Pointer[Hash]
}

// view is a published state. It stays open while the store or a read holds it.
type view struct {
	reader
	from  *attachment
	open  backend.View
	holds atomic.Int64
}

// New adds a store to a state. It refuses reads until [Store.Load] is called.
//
// Every batch renews the store's view, so [Store.Load] and [Writer.Publish] are what
// publishes the state, with all that is pending in its other parts.
func New(in *published.State) *Store {
	s := &Store{in: in, compaction: make(chan struct{}), hashing: limit.NewQueue("hashes", 1, maxWaitingHashes), metrics: newStoreMetrics()}
	unloaded := &view{reader: reader{state: emptyState}, from: &attachment{released: make(chan struct{})}}
	close(unloaded.from.released)
	s.current = published.Add(in, unloaded, func(former *view) {
		if former.open != nil {
			former.release()
		}
	})
	return s
}

// Load replaces the store's state with that of b, in constant time. Reads in
// progress finish on the former backend.
func (s *Store) Load(b backend.Backend) error {
	open, err := b.View()
	if err != nil {
		return err
	}
	loaded, err := readState(open)
	if err != nil {
		_ = open.Close() // the first failure is the one to report
		return err
	}
	s.spare = scratch{}
	from := &attachment{backend: b, loads: s.Loads() + 1, released: make(chan struct{})}
	s.publish(from, open, reader{state: loaded, cache: newCache(), counts: new(countMemo)})
	s.signalCompaction()
	s.notify(Update{Revision: loaded.Revision, Reloaded: true})
	return nil
}

// Close refuses further reads, and waits for those of the loaded backend to
// end. It does not close the backend.
func (s *Store) Close() {
	last := s.current.Get()
	s.current.PublishAlone(&view{reader: reader{state: last.state}, from: last.from})
	s.signalCompaction()
	<-last.from.released
}

// Summary describes the newest published state.
func (s *Store) Summary() Summary { return s.current.Get().Summary }

// Revision returns the newest published revision.
func (s *Store) Revision() int64 { return s.current.Get().Revision }

// CompactRevision returns the oldest readable revision, or [NeverCompacted].
func (s *Store) CompactRevision() int64 { return s.current.Get().CompactRevision }

// LogicalBytes returns the size that counts towards the quota.
func (s *Store) LogicalBytes() int64 { return s.current.Get().LogicalBytes }

// KeyCount returns the number of keys that exist.
func (s *Store) KeyCount() int64 { return s.current.Get().Keys }

// Busy reports whether keys are being written, so that background work should
// give way.
func (s *Store) Busy() bool { return s.writes.Busy() }

func (s *Store) publish(from *attachment, open backend.View, r reader) {
	r.src = open
	v := &view{reader: r, from: from, open: open}
	v.holds.Store(1)
	from.holds.Add(1)
	s.current.Set(v)
	s.in.Publish()
}

// acquire returns the newest view, which the caller must release.
func (s *Store) acquire() (*view, error) {
	for {
		v := s.current.Get()
		if v.open == nil {
			return nil, rpctypes.ErrGRPCStopped
		}
		// A view without holds has been replaced and must not be revived.
		if n := v.holds.Load(); n > 0 && v.holds.CompareAndSwap(n, n+1) {
			return v, nil
		}
	}
}

func (v *view) release() {
	if v.holds.Add(-1) > 0 {
		return
	}
	_ = v.open.Close() // nothing was written, and a failed engine fails the next batch
	if v.from.holds.Add(-1) == 0 {
		close(v.from.released)
	}
}

func (s *Store) compactionSignal() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.compaction
}

func (s *Store) signalCompaction() {
	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.compaction)
	s.compaction = make(chan struct{})
}
