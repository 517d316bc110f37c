package source

import (
	"context"
	"errors"
	"math"
	"net/http"
	"net/url"
	"slices"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

// Member is the connection to one of the source's URLs. Its calls carry the login.
type Member struct {
	URL  string
	Conn *grpc.ClientConn

	KV          pb.KVClient
	Lease       pb.LeaseClient
	Maintenance pb.MaintenanceClient
	Auth        pb.AuthClient

	cfg   Config
	http  *http.Client
	token atomic.Pointer[string]
	// loggingIn is held during a login, so that many refused calls share one.
	loggingIn chan struct{}
}

func newMember(u url.URL, cfg Config) (_ *Member, err error) {
	m := &Member{URL: u.String(), cfg: cfg, loggingIn: make(chan struct{}, 1)}
	security, web := insecure.NewCredentials(), &http.Transport{DisableKeepAlives: true}
	if u.Scheme == "https" {
		security, web.TLSClientConfig = credentials.NewTLS(cfg.TLS.Client(u.Hostname())), cfg.TLS.Client(u.Hostname())
	}
	m.Conn, err = grpc.NewClient("passthrough:///"+u.Host,
		grpc.WithTransportCredentials(security),
		grpc.WithUnaryInterceptor(m.unary), grpc.WithStreamInterceptor(m.stream),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)),
		// etcd drops a client that pings more often than every five seconds.
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second, Timeout: 10 * time.Second}),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second},
			MinConnectTimeout: 10 * time.Second,
		}))
	m.http = &http.Client{Transport: web}
	m.KV, m.Lease, m.Maintenance, m.Auth = pb.NewKVClient(m.Conn), pb.NewLeaseClient(m.Conn), pb.NewMaintenanceClient(m.Conn), pb.NewAuthClient(m.Conn)
	return m, err
}

func (m *Member) close() { _ = m.Conn.Close() } // only fails if it is closed

func (m *Member) withToken(ctx context.Context) context.Context {
	if token := m.token.Load(); token != nil && *token != "" {
		return metadata.AppendToOutgoingContext(ctx, rpctypes.TokenFieldNameGRPC, *token)
	}
	return ctx
}

func (m *Member) unary(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	if method == pb.Auth_Authenticate_FullMethodName {
		return invoke(ctx, method, request, reply, conn, options...)
	}
	return m.loggedIn(ctx, func() error { return invoke(m.withToken(ctx), method, request, reply, conn, options...) })
}

func (m *Member) stream(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
	return open(m.withToken(ctx), desc, conn, method, options...)
}

// loginRefusals are the answers to a request that was not run for want of a login.
// Without a token the source goes by the certificate, which may name no user.
var loginRefusals = []error{
	rpctypes.ErrGRPCInvalidAuthToken, rpctypes.ErrGRPCAuthOldRevision, rpctypes.ErrGRPCUserEmpty,
	rpctypes.ErrGRPCUserNotFound, rpctypes.ErrGRPCPermissionDenied,
}

func refusesLogin(err error) bool {
	return err != nil && slices.ContainsFunc(loginRefusals, func(refusal error) bool { return errors.Is(err, refusal) })
}

// loggedIn makes a call, and makes it again after a login if that was missing. It
// rewords a refusal, which a client of this member would take for its own.
func (m *Member) loggedIn(ctx context.Context, call func() error) error {
	used := m.token.Load()
	err := call()
	if refusesLogin(err) && m.cfg.User != "" {
		if err := m.login(ctx, used); err != nil {
			return err
		}
		err = call()
	}
	if refusesLogin(err) {
		return status.Errorf(codes.FailedPrecondition, "rung: the source refuses this member (%s); give --follow-user or --follow-cert a user with the root role",
			status.Convert(err).Message())
	}
	return err
}

func (m *Member) login(ctx context.Context, refused *string) error {
	select {
	case m.loggingIn <- struct{}{}:
		defer func() { <-m.loggingIn }()
	case <-ctx.Done():
		return status.FromContextError(ctx.Err()).Err()
	}
	if m.token.Load() != refused {
		return nil
	}
	password, err := m.cfg.Password()
	if err != nil {
		return status.Errorf(codes.FailedPrecondition, "rung: %v", err)
	}
	reply, err := m.Auth.Authenticate(ctx, &pb.AuthenticateRequest{Name: m.cfg.User, Password: password})
	switch {
	case errors.Is(err, rpctypes.ErrGRPCAuthFailed):
		return status.Errorf(codes.FailedPrecondition, "rung: the source refuses the login of %q; correct --follow-user or the file in --follow-password-file", m.cfg.User)
	case err != nil && !errors.Is(err, rpctypes.ErrGRPCAuthNotEnabled):
		return err
	}
	m.token.Store(new(reply.GetToken()))
	return nil
}
