package watch

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

const (
	defaultProgressInterval = 10 * time.Minute
	minProgressInterval     = 100 * time.Millisecond
	defaultFragmentBytes    = 2 << 20
)

// Config is what a [Service] needs.
type Config struct {
	// Store is the store to watch. The service becomes its observer.
	Store *mvcc.Store
	// Permit checks that the caller may read a key or range, given as in a
	// request. The text of its error is the reason for refusing the watcher.
	Permit func(ctx context.Context, key, rangeEnd []byte) error
	// Header makes the header of a response.
	Header func(revision int64) *pb.ResponseHeader
	// ProgressInterval is the time between progress notifications to an idle
	// watcher that asks for them: ten minutes if zero, and at least 100 ms.
	ProgressInterval time.Duration
	// FragmentBytes is the size at which a response is split for a watcher
	// that allows it: 2 MiB if zero. etcd uses --max-request-bytes plus 512 KiB.
	FragmentBytes int
}

// Stats describes the service, for metrics.
type Stats struct {
	Streams, Watchers int64
	// SlowWatchers counts those that are reading history.
	SlowWatchers int64
	// EventsSent only rises.
	EventsSent int64
}

// Service implements [pb.WatchServer].
type Service struct {
	pb.UnimplementedWatchServer
	cfg   Config
	inbox inbox
	hub   hub

	streams, watchers, slowWatchers, eventsSent atomic.Int64

	// mu orders the start of a stream's goroutines against Close.
	mu         sync.Mutex
	closed     chan struct{}
	goroutines sync.WaitGroup
}

// New starts a service. The store must not be written to during the call.
func New(cfg Config) *Service {
	cfg.ProgressInterval = max(cmp.Or(max(cfg.ProgressInterval, 0), defaultProgressInterval), minProgressInterval)
	cfg.FragmentBytes = cmp.Or(cfg.FragmentBytes, defaultFragmentBytes)
	s := &Service{
		cfg:    cfg,
		inbox:  inbox{filled: wake.NewSignal()},
		hub:    hub{revision: cfg.Store.Revision(), waiting: map[*mailbox]struct{}{}},
		closed: make(chan struct{}),
	}
	cfg.Store.Observe(s.inbox.post)
	s.goroutines.Go(s.dispatch)
	return s
}

// Close ends every stream with Unavailable, and waits for the service's goroutines.
func (s *Service) Close() {
	s.mu.Lock()
	if !s.isClosed() {
		close(s.closed)
	}
	s.mu.Unlock()
	s.goroutines.Wait()
}

func (s *Service) isClosed() bool {
	select {
	case <-s.closed:
		return true
	default:
		return false
	}
}

// Stats returns the current figures.
func (s *Service) Stats() Stats {
	return Stats{s.streams.Load(), s.watchers.Load(), s.slowWatchers.Load(), s.eventsSent.Load()}
}

func (s *Service) dispatch() {
	for {
		select {
		case <-s.inbox.filled:
			for _, u := range s.inbox.take() {
				s.hub.dispatch(u)
			}
		case <-s.closed:
			return
		}
	}
}

// Watch serves one stream. When the stream's context is cancelled with a
// cause, it returns that cause at once.
//
// Send and Recv ignore a context that an interceptor has substituted, and are
// released only when the handler returns. So they run on other goroutines,
// which outlive it by a moment and are awaited by Close.
func (s *Service) Watch(conn pb.Watch_WatchServer) error {
	ctx, end := context.WithCancelCause(conn.Context())
	defer end(nil)
	requests := make(chan *pb.WatchRequest)

	s.mu.Lock()
	if !s.isClosed() {
		s.goroutines.Go(func() { end(newStream(s, conn).serve(ctx, requests)) })
		s.goroutines.Go(func() {
			// A client that has finished sending still receives.
			if err := receive(ctx, conn, requests); !errors.Is(err, io.EOF) {
				end(err)
			}
		})
	}
	s.mu.Unlock()

	select {
	case <-ctx.Done():
		return endStatus(context.Cause(ctx))
	case <-s.closed:
		return rpctypes.ErrGRPCStopped
	}
}

func receive(ctx context.Context, conn pb.Watch_WatchServer, requests chan<- *pb.WatchRequest) error {
	for {
		req, err := conn.Recv()
		if err != nil {
			return err
		}
		select {
		case requests <- req:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func endStatus(cause error) error {
	switch {
	case errors.Is(cause, context.Canceled):
		return rpctypes.ErrGRPCWatchCanceled
	case errors.Is(cause, context.DeadlineExceeded):
		return status.FromContextError(cause).Err()
	}
	return cause
}
