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
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/server/internal/base/limit"
	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/auth"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

const (
	defaultProgressInterval = 10 * time.Minute
	minProgressInterval     = 100 * time.Millisecond
	defaultFragmentBytes    = 2 << 20
	stallCheckInterval      = 250 * time.Millisecond
)

// errStalled is Unavailable so that etcd's clients resume their watchers.
var errStalled = status.Error(codes.Unavailable, "etcdserver: the watch stream was not being read, and other streams needed its memory")

// Config is what a [Service] needs.
type Config struct {
	// Store is the store to watch. The service becomes its observer.
	Store *mvcc.Store
	// Permit checks that the caller may read a key or range, given as in a
	// request, and returns the caller. The text of its error is the reason for
	// refusing the watcher.
	Permit func(ctx context.Context, key, rangeEnd []byte) (*recordpb.Caller, error)
	// Auth decides for how long the caller keeps a watcher.
	Auth *auth.Store
	// CatchUp brings the store up to date with the cluster.
	CatchUp func(context.Context) error
	// Header makes the header of a response.
	Header func(revision int64) *pb.ResponseHeader
	// ProgressInterval is the time between progress notifications to an idle
	// watcher that asks for them: ten minutes if zero, and at least 100 ms.
	ProgressInterval time.Duration
	// FragmentBytes is the size at which a response is split for a watcher
	// that allows it: 2 MiB if zero. etcd uses --max-request-bytes plus 512 KiB.
	FragmentBytes int
	// Disconnect closes the connection of a call. The service does that to a
	// stalled client when other streams need the memory that gRPC holds for it.
	Disconnect func(call context.Context)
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
	cfg        Config
	limits     limits
	updates    updateQueue
	dispatcher *dispatcher
	budget     *budget

	watchers limit.Requests

	streams, eventsSent, disconnected atomic.Int64

	// mu orders the start of a stream's goroutines against Close.
	mu         sync.Mutex
	closed     context.Context
	close      context.CancelFunc
	goroutines sync.WaitGroup
}

// New starts a service. The store must not be written to during the call.
func New(cfg Config) *Service { return newService(cfg, defaultLimits) }

func newService(cfg Config, bounds limits) *Service {
	cfg.ProgressInterval = max(cmp.Or(max(cfg.ProgressInterval, 0), defaultProgressInterval), minProgressInterval)
	cfg.FragmentBytes = cmp.Or(cfg.FragmentBytes, defaultFragmentBytes)
	s := &Service{
		cfg:        cfg,
		limits:     bounds,
		updates:    updateQueue{filled: wake.NewSignal()},
		dispatcher: newDispatcher(cfg.Store.Revision(), bounds.queuedBytes),
		budget:     newBudget(bounds.sendingBytes),
		watchers:   limit.NewRequests("watcher", int64(bounds.member.watchers), int64(bounds.member.keyBytes)),
	}
	s.closed, s.close = context.WithCancel(context.Background())
	cfg.Store.Observe(s.updates.post)
	s.goroutines.Go(s.dispatch)
	past := &scanner{store: cfg.Store, dispatcher: s.dispatcher, budget: s.budget, runs: newRuns(cfg)}
	s.goroutines.Go(func() { past.run(s.closed) })
	s.goroutines.Go(func() {
		for wake.Sleep(s.closed, stallCheckInterval) == nil {
			s.budget.disconnectStalled(bounds.stallTimeout)
		}
	})
	return s
}

// Close ends every stream with Unavailable, and waits for the service's goroutines.
func (s *Service) Close() {
	s.mu.Lock()
	s.close()
	s.mu.Unlock()
	s.goroutines.Wait()
}

// Stats returns the current figures.
func (s *Service) Stats() Stats {
	slow, _ := s.dispatcher.usage()
	return Stats{s.streams.Load(), s.watchers.Count.Used(), int64(slow), s.eventsSent.Load()}
}

func (s *Service) dispatch() {
	for {
		select {
		case <-s.updates.filled:
			for _, u := range s.updates.take() {
				s.dispatcher.dispatch(u)
			}
		case <-s.closed.Done():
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
	if err := s.startStream(ctx, conn, end); err != nil {
		return err
	}
	select {
	case <-ctx.Done():
	case <-s.closed.Done():
		return rpctypes.ErrGRPCStopped
	}
	cause := context.Cause(ctx)
	if errors.Is(cause, errStalled) {
		s.disconnected.Add(1)
		s.cfg.Disconnect(ctx)
	}
	return endStatus(cause)
}

func (s *Service) startStream(ctx context.Context, conn pb.Watch_WatchServer, end context.CancelCauseFunc) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed.Err() != nil {
		return rpctypes.ErrGRPCStopped
	}
	s.streams.Add(1)
	// Requests wait in gRPC, whose flow control then holds the client back.
	requests := make(chan *pb.WatchRequest)
	s.goroutines.Go(func() {
		defer s.streams.Add(-1)
		end(newStream(s, conn, func() { end(errStalled) }).serve(ctx, requests))
	})
	s.goroutines.Go(func() {
		// A client that has finished sending still receives.
		if err := receive(ctx, conn, requests); !errors.Is(err, io.EOF) {
			end(err)
		}
	})
	return nil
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
