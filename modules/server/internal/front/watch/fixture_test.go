package watch

import (
	"context"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/test/bufconn"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/disk/backendtest"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// patience only turns a hang into a failure.
const patience = time.Minute

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// data is a store and the means to write to it.
type data struct {
	t       *testing.T
	store   *mvcc.Store
	backend backend.Backend
}

func newData(t *testing.T) *data {
	d := &data{t, mvcc.New(), backendtest.New()}
	check(t, d.store.Load(d.backend))
	t.Cleanup(d.store.Close)
	return d
}

// apply runs one batch. Each command is a transaction of words: "key=value"
// puts, "key" deletes.
func (d *data) apply(commands ...string) {
	d.t.Helper()
	d.write(func(w *mvcc.Writer) {
		for _, command := range commands {
			txn := new(pb.TxnRequest)
			for word := range strings.SplitSeq(command, " ") {
				op := &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: &pb.DeleteRangeRequest{Key: []byte(word)}}}
				if key, value, isPut := strings.Cut(word, "="); isPut {
					op.Request = &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte(key), Value: []byte(value)}}
				}
				txn.Success = append(txn.Success, op)
			}
			_, err := w.Txn(txn, mvcc.Options{Compress: true})
			check(d.t, err)
		}
	})
}

func (d *data) compact(revision int64) {
	d.write(func(w *mvcc.Writer) {
		_, err := w.Compact(&pb.CompactionRequest{Revision: revision})
		check(d.t, err)
	})
}

func (d *data) write(write func(*mvcc.Writer)) {
	b, err := d.backend.Batch()
	check(d.t, err)
	w := d.store.Writer(b)
	write(w)
	check(d.t, w.Flush())
	check(d.t, b.Commit())
	check(d.t, w.Publish())
}

// install replaces the state with other's, as a snapshot does.
func (d *data) install(other *data) {
	d.backend = other.backend
	check(d.t, d.store.Load(d.backend))
}

// fixture is the service behind an in-memory gRPC connection.
type fixture struct {
	*data
	service *Service
	conn    *grpc.ClientConn
	// interrupt cancels every stream's context, as the server's interceptor does.
	interrupt context.CancelCauseFunc
}

type streamWithContext struct {
	grpc.ServerStream
	context func() context.Context
}

func (s streamWithContext) Context() context.Context { return s.context() }

func newFixture(t *testing.T, cfg Config) *fixture {
	f := &fixture{data: newData(t)}
	cfg.Store = f.store
	cfg.Header = func(revision int64) *pb.ResponseHeader { return &pb.ResponseHeader{Revision: revision} }
	cfg.Permit = func(_ context.Context, key, _ []byte) error {
		if string(key) == "secret" {
			return rpctypes.ErrGRPCPermissionDenied
		}
		return nil
	}
	f.service = New(cfg)
	t.Cleanup(func() {
		f.service.Close()
		if s := f.service.Stats(); s.Streams != 0 || s.Watchers != 0 || s.SlowWatchers != 0 || f.service.hub.live.root != nil {
			t.Errorf("left behind: %+v", s)
		}
	})

	interrupted, interrupt := context.WithCancelCause(context.Background())
	f.interrupt = interrupt
	server := grpc.NewServer(grpc.StreamInterceptor(func(srv any, ss grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		ctx, cancel := context.WithCancelCause(ss.Context())
		defer cancel(nil)
		defer context.AfterFunc(interrupted, func() { cancel(context.Cause(interrupted)) })()
		return handler(srv, streamWithContext{ss, func() context.Context { return ctx }})
	}))
	pb.RegisterWatchServer(server, f.service)
	listener := bufconn.Listen(1 << 16)
	served := make(chan struct{})
	go func() { _ = server.Serve(listener); close(served) }()

	var err error
	f.conn, err = grpc.NewClient("passthrough:///memory", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithStaticStreamWindowSize(1<<16), // so that a client that does not read blocks the server
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }))
	check(t, err)
	t.Cleanup(func() { _ = f.conn.Close(); server.Stop(); <-served })
	return f
}

type client struct {
	pb.Watch_WatchClient
	t *testing.T
}

func (f *fixture) connect() client {
	ctx, cancel := context.WithTimeout(f.t.Context(), patience)
	f.t.Cleanup(cancel)
	stream, err := pb.NewWatchClient(f.conn).Watch(ctx)
	check(f.t, err)
	return client{stream, f.t}
}

type create = pb.WatchCreateRequest

func (c client) create(key, end string, req *create) {
	req.Key, req.RangeEnd = []byte(key), []byte(end)
	check(c.t, c.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: req}}))
}

func (c client) cancel(id int64) {
	check(c.t, c.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CancelRequest{CancelRequest: &pb.WatchCancelRequest{WatchId: id}}}))
}

func (c client) askProgress() {
	check(c.t, c.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_ProgressRequest{ProgressRequest: &pb.WatchProgressRequest{}}}))
}

func (c client) next() *pb.WatchResponse {
	c.t.Helper()
	resp, err := c.Recv()
	check(c.t, err)
	return resp
}

// expect reads the next responses, which describe must render as given.
func (c client) expect(responses ...string) {
	c.t.Helper()
	for _, want := range responses {
		if got := describe(c.next()); got != want {
			c.t.Fatalf("got  %s\nwant %s", got, want)
		}
	}
}

// describe renders a response as "#ID @REVISION", its flags, and its events.
func describe(r *pb.WatchResponse) string {
	s := fmt.Sprintf("#%d @%d", r.WatchId, r.Header.Revision)
	add := func(present bool, format string, args ...any) {
		if present {
			s += fmt.Sprintf(format, args...)
		}
	}
	add(r.Created, " created")
	add(r.Canceled, " canceled")
	add(r.Fragment, " fragment")
	add(r.CompactRevision != 0, " compacted at %d", r.CompactRevision)
	add(r.CancelReason != "", ": %s", r.CancelReason)
	for _, e := range r.Events {
		add(true, " %d:%s", e.Kv.ModRevision, e.Kv.Key)
		add(e.Type.String() == "PUT", "=%.3s", e.Kv.Value)
		add(e.PrevKv != nil, "(was %.3s)", e.PrevKv.GetValue())
	}
	return s
}
