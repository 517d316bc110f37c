package watch

import (
	"context"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/test/bufconn"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/disk/backendtest"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/format/tables"
	"github.com/rungkv/rung/modules/server/internal/front/api"
	"github.com/rungkv/rung/modules/server/internal/state/auth"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
	"github.com/rungkv/rung/modules/server/internal/state/published"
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
	// historyRows counts the rows of History that cursors have yielded. They
	// yield none while historyGate is locked.
	historyRows atomic.Int64
	historyGate sync.RWMutex
}

type countingBackend struct {
	backend.Backend
	of *data
}

func (b countingBackend) View() (backend.View, error) {
	v, err := b.Backend.View()
	return countingView{v, b.of}, err
}

type countingView struct {
	backend.View
	of *data
}

func (v countingView) Cursor(t backend.Table, lower, upper []byte) backend.Cursor {
	if t != tables.History {
		return v.View.Cursor(t, lower, upper)
	}
	return countingCursor{v.View.Cursor(t, lower, upper), v.of}
}

type countingCursor struct {
	backend.Cursor
	of *data
}

func (c countingCursor) Value() []byte {
	c.of.historyRows.Add(1)
	c.of.historyGate.RLock()
	defer c.of.historyGate.RUnlock()
	return c.Cursor.Value()
}

func newData(t *testing.T) *data {
	d := &data{t: t, store: mvcc.New(published.New())}
	d.backend = countingBackend{backendtest.New(), d}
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
	service  *Service
	listener *bufconn.Listener
	conn     *grpc.ClientConn
	// apart is the connection of [fixture.connectApart].
	apart net.Conn
	// interrupt cancels every stream's context, as the server's interceptor does.
	interrupt context.CancelCauseFunc
}

type streamWithContext struct {
	grpc.ServerStream
	context func() context.Context
}

func (s streamWithContext) Context() context.Context { return s.context() }

func newFixture(t *testing.T, cfg Config) *fixture { return newLimitedFixture(t, cfg, defaultLimits) }

func newLimitedFixture(t *testing.T, cfg Config, bounds limits) *fixture {
	f := &fixture{data: newData(t)}
	cfg.Store = f.store
	cfg.Header = func(revision int64) *pb.ResponseHeader { return &pb.ResponseHeader{Revision: revision} }
	cfg.Permit = func(_ context.Context, key, _ []byte) (*recordpb.Caller, error) {
		if string(key) == "secret" {
			return nil, rpctypes.ErrGRPCPermissionDenied
		}
		return &recordpb.Caller{User: "alice"}, nil
	}
	cfg.Auth = auth.NewStore(published.New())
	cfg.Disconnect = func(context.Context) { _ = f.apart.Close() }
	f.service = newService(cfg, bounds)
	t.Cleanup(func() {
		f.service.Close()
		if s := f.service.Stats(); s.Streams != 0 || s.Watchers != 0 || s.SlowWatchers != 0 || f.service.dispatcher.synced.root != nil {
			t.Errorf("left behind: %+v", s)
		}
		if _, queued := f.service.dispatcher.usage(); queued != 0 || f.service.budget.used.Used() != 0 || f.service.watchers.Bytes.Used() != 0 {
			t.Errorf("left behind: %d bytes queued, %d being sent, %d of keys", queued, f.service.budget.used.Used(), f.service.watchers.Bytes.Used())
		}
	})

	interrupted, interrupt := context.WithCancelCause(context.Background())
	f.interrupt = interrupt
	server := grpc.NewServer(append(api.Transport{}.ServerOptions(), grpc.StreamInterceptor(func(srv any, ss grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		ctx, cancel := context.WithCancelCause(ss.Context())
		defer cancel(nil)
		defer context.AfterFunc(interrupted, func() { cancel(context.Cause(interrupted)) })()
		return handler(srv, streamWithContext{ss, func() context.Context { return ctx }})
	}))...)
	pb.RegisterWatchServer(server, f.service)
	f.listener = bufconn.Listen(1 << 16)
	served := make(chan struct{})
	go func() { _ = server.Serve(f.listener); close(served) }()

	t.Cleanup(func() { server.Stop(); <-served })
	f.conn = f.dial(f.listener.DialContext)
	return f
}

func (f *fixture) dial(dialer func(context.Context) (net.Conn, error)) *grpc.ClientConn {
	conn, err := grpc.NewClient("passthrough:///memory", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithStaticStreamWindowSize(1<<16), // so that a client that does not read blocks the server
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return dialer(ctx) }))
	check(f.t, err)
	f.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

type client struct {
	pb.Watch_WatchClient
	t *testing.T
}

func (f *fixture) connect() client { return f.openStream(f.conn) }

// connectApart opens a stream on the one connection that the service may close.
func (f *fixture) connectApart() client {
	var err error
	f.apart, err = f.listener.DialContext(f.t.Context())
	check(f.t, err)
	return f.openStream(f.dial(func(context.Context) (net.Conn, error) { return f.apart, nil }))
}

func (f *fixture) openStream(conn *grpc.ClientConn) client {
	ctx, cancel := context.WithTimeout(f.t.Context(), patience)
	f.t.Cleanup(cancel)
	stream, err := pb.NewWatchClient(conn).Watch(ctx)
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
