package scenarios

import (
	"context"
	"errors"
	"io"
	"net/url"
	"sync"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/internal/cluster"
)

// callerKey is a key that alice may use.
var callerKey = []byte("/app/caller")

// caller is a client that never repeats a request and never logs in by itself, so a spec
// sees the answers that etcd's client would hide.
type caller struct {
	conn           *grpc.ClientConn
	user, password string
	token          string
}

// newCaller connects to the first endpoint, and does not log in.
func newCaller(config clientv3.Config) *caller {
	ginkgo.GinkgoHelper()
	security := insecure.NewCredentials()
	if config.TLS != nil {
		security = credentials.NewTLS(config.TLS)
	}
	conn := got(grpc.NewClient(got(url.Parse(config.Endpoints[0])).Host,
		append(config.DialOptions, grpc.WithTransportCredentials(security), grpc.WithDefaultCallOptions(grpc.WaitForReady(true)))...))
	ginkgo.DeferCleanup(conn.Close)
	return &caller{conn: conn, user: config.Username, password: config.Password}
}

func configAs(m *cluster.Member, user, password string) clientv3.Config {
	config := m.ClientConfig()
	config.Username, config.Password = user, password
	return config
}

func anonymousOn(m *cluster.Member) *caller { return newCaller(configAs(m, "", "")) }

// callerAs logs in on a member.
func callerAs(f *fixture, m *cluster.Member, user, password string) *caller {
	ginkgo.GinkgoHelper()
	c := newCaller(configAs(m, user, password))
	must(c.logIn(f.ctx()))
	return c
}

// logIn gets a token if the caller has a password. After a failure it keeps the one that it has.
func (c *caller) logIn(ctx context.Context) error {
	if c.user == "" {
		return nil
	}
	reply, err := pb.NewAuthClient(c.conn).Authenticate(ctx, &pb.AuthenticateRequest{Name: c.user, Password: c.password})
	if err == nil {
		c.token = reply.Token
	}
	return err
}

func (c *caller) withToken(ctx context.Context) context.Context {
	if c.token == "" {
		return ctx
	}
	return metadata.AppendToOutgoingContext(ctx, rpctypes.TokenFieldNameGRPC, c.token)
}

func (c *caller) put(ctx context.Context, key []byte) error {
	return errorOf(pb.NewKVClient(c.conn).Put(c.withToken(ctx), &pb.PutRequest{Key: key}))
}

func (c *caller) read(ctx context.Context, serializable bool) error {
	return errorOf(pb.NewKVClient(c.conn).Range(c.withToken(ctx), &pb.RangeRequest{Key: callerKey, Serializable: serializable}))
}

// renew has no error for a lease that does not exist, since that is an answer too.
func (c *caller) renew(ctx context.Context, lease clientv3.LeaseID) error {
	ctx, cancel := context.WithCancel(c.withToken(ctx))
	defer cancel()
	stream, err := pb.NewLeaseClient(c.conn).LeaseKeepAlive(ctx)
	if err != nil {
		return err
	}
	_ = stream.Send(&pb.LeaseKeepAliveRequest{ID: int64(lease)}) // Recv gives the reason
	if _, err := stream.Recv(); err != nil {
		return err
	}
	// A stream that is cancelled may count as open for a moment, and as a failure.
	_ = stream.CloseSend()
	_, _ = stream.Recv()
	return nil
}

func (c *caller) watch(ctx context.Context) error {
	ctx, cancel := context.WithCancel(c.withToken(ctx))
	defer cancel()
	stream, err := pb.NewWatchClient(c.conn).Watch(ctx)
	if err != nil {
		return err
	}
	_ = stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: &pb.WatchCreateRequest{Key: callerKey}}}) // Recv gives the reason
	reply, err := stream.Recv()
	if err == nil && reply.Canceled {
		return status.Error(codes.Aborted, reply.CancelReason)
	}
	return err
}

func (c *caller) backUp(ctx context.Context) error {
	stream, err := pb.NewMaintenanceClient(c.conn).Snapshot(c.withToken(ctx), new(pb.SnapshotRequest))
	for err == nil {
		_, err = stream.Recv()
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// tryAll makes one request of each kind, all at once, and returns each one's error.
func (c *caller) tryAll(ctx context.Context, lease clientv3.LeaseID) map[string]error {
	kv := pb.NewKVClient(c.conn)
	inTxn := &pb.TxnRequest{Success: []*pb.RequestOp{{Request: &pb.RequestOp_RequestRange{RequestRange: &pb.RangeRequest{Key: callerKey}}}}}
	requests := map[string]func() error{
		"a read":              func() error { return c.read(ctx, false) },
		"a serializable read": func() error { return c.read(ctx, true) },
		"a transaction":       func() error { return errorOf(kv.Txn(c.withToken(ctx), inTxn)) },
		"a watch":             func() error { return c.watch(ctx) },
		"a put":               func() error { return c.put(ctx, callerKey) },
		"a delete":            func() error { return errorOf(kv.DeleteRange(c.withToken(ctx), &pb.DeleteRangeRequest{Key: callerKey})) },
		"a renewal":           func() error { return c.renew(ctx, lease) },
	}
	var (
		trying  sync.WaitGroup
		mu      sync.Mutex
		results = map[string]error{}
	)
	for name, request := range requests {
		trying.Go(func() {
			err := request()
			mu.Lock()
			defer mu.Unlock()
			results[name] = err
		})
	}
	trying.Wait()
	return results
}

// beRefusal matches an error with which a server answered, as opposed to silence.
func beRefusal() gomega.OmegaMatcher {
	return gomega.WithTransform(status.Code, gomega.Not(gomega.BeElementOf(codes.OK, codes.DeadlineExceeded, codes.Canceled)))
}

// expectRefused requires a refusal of each request.
func expectRefused(who string, results map[string]error) {
	ginkgo.GinkgoHelper()
	for request, err := range results {
		gomega.Expect(err).To(beRefusal(), "%s of %s was not refused", request, who)
	}
}
