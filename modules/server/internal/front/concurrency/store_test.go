package concurrency

import (
	"context"
	"errors"
	"sync"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/metadata"

	"github.com/rungkv/rung/modules/server/internal/disk/backendtest"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
	"github.com/rungkv/rung/modules/server/internal/state/published"
)

// grantedLease is the ID of any lease that the store grants. Every positive ID exists.
const grantedLease = 0xabc

// store is a real key-value store without a log. It refuses the token "denied".
type store struct {
	*mvcc.Store
	backend *backendtest.Backend

	mu      sync.Mutex
	changed chan struct{}
}

func newService(t *testing.T) (*Service, *store) {
	s := &store{Store: mvcc.New(published.New()), backend: backendtest.New(), changed: make(chan struct{})}
	must(t, s.Load(s.backend))
	t.Cleanup(s.Close)
	return NewService(s, s, s.await, alwaysPermitted), s
}

func alwaysPermitted(ctx context.Context, _ *pb.TxnRequest, wait func(context.Context, func() error) error) error {
	return wait(ctx, func() error { return nil })
}

func write[Response any](ctx context.Context, s *store, apply func(*mvcc.Writer) (*Response, error)) (*Response, error) {
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if token := metadata.ValueFromIncomingContext(ctx, "authorization"); len(token) > 0 && token[0] == "denied" {
		return nil, rpctypes.ErrGRPCPermissionDenied
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	b, err := s.backend.Batch()
	if err != nil {
		return nil, err
	}
	w := s.Writer(b)
	resp, refusal := apply(w)
	if err := errors.Join(w.Flush(), b.Commit(), w.Publish()); err != nil {
		return nil, err
	}
	close(s.changed)
	s.changed = make(chan struct{})
	return resp, refusal
}

func (s *store) Txn(ctx context.Context, req *pb.TxnRequest) (*pb.TxnResponse, error) {
	options := mvcc.Options{LeaseExists: func(id int64) bool { return id > 0 }}
	return write(ctx, s, func(w *mvcc.Writer) (*pb.TxnResponse, error) { return w.Txn(req, options) })
}

func (s *store) DeleteRange(ctx context.Context, req *pb.DeleteRangeRequest) (*pb.DeleteRangeResponse, error) {
	return write(ctx, s, func(w *mvcc.Writer) (*pb.DeleteRangeResponse, error) { return w.DeleteRange(req, mvcc.Options{}) })
}

func (s *store) LeaseGrant(context.Context, *pb.LeaseGrantRequest) (*pb.LeaseGrantResponse, error) {
	return &pb.LeaseGrantResponse{ID: grantedLease}, nil
}

func (s *store) await(ctx context.Context, key, rangeEnd []byte, from int64) (events []*mvccpb.Event, err error) {
	for {
		s.mu.Lock()
		changed := s.changed
		s.mu.Unlock()
		page, err := s.Events(ctx, mvcc.EventQuery{From: from, Bytes: 1 << 20, Select: func(changed []byte, _ int64) (bool, bool) {
			return mvcc.NewSpan(key, rangeEnd).Contains(changed), false
		}})
		if err != nil {
			return nil, err
		}
		if from < page.CompactRevision {
			return nil, rpctypes.ErrGRPCCompacted
		}
		for _, e := range page.Events {
			event := &mvccpb.Event{Kv: e.KeyValue()}
			if e.Deleted() {
				event.Type = mvccpb.Event_DELETE
			}
			events = append(events, event)
		}
		if len(events) > 0 {
			return events, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
