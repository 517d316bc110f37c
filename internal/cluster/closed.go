package cluster

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
)

// The ways into a source that a move has closed, as docs/following.md gives them.
const (
	// standInPrefix, before the name of a user that had the root role, names a user
	// with the same password.
	standInPrefix = "rung-move:"
	// rescueUser and rescuePassword work while Rung has auth off.
	rescueUser     = "rung-move-rescue"
	rescuePassword = "abandon-the-move"
)

// sourceLogins are tried in turn. One of them works on a source that is open, closed,
// or on its way between the two.
var sourceLogins = []*pb.AuthenticateRequest{
	{Name: standInPrefix + RootUser, Password: RootPassword},
	{Name: rescueUser, Password: rescuePassword},
	{Name: RootUser, Password: RootPassword},
}

// loginRefusals are the answers to a request that was not run for want of a login.
var loginRefusals = []error{
	rpctypes.ErrGRPCUserEmpty, rpctypes.ErrGRPCUserNotFound, rpctypes.ErrGRPCPermissionDenied,
	rpctypes.ErrGRPCInvalidAuthToken, rpctypes.ErrGRPCAuthOldRevision,
}

// sourceLogin keeps a client logged in to a source while a move closes and opens it.
type sourceLogin struct {
	token atomic.Pointer[string]
}

// withSourceLogin replaces a client's credentials with a sourceLogin.
func withSourceLogin(config clientv3.Config) clientv3.Config {
	login := new(sourceLogin)
	config.Username, config.Password = "", ""
	config.DialOptions = append(slices.Clip(config.DialOptions), grpc.WithChainUnaryInterceptor(login.call), grpc.WithChainStreamInterceptor(login.open))
	return config
}

func (s *sourceLogin) withToken(ctx context.Context) context.Context {
	if token := s.token.Load(); token != nil {
		return metadata.AppendToOutgoingContext(ctx, rpctypes.TokenFieldNameGRPC, *token)
	}
	return ctx
}

func (s *sourceLogin) call(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	if method == pb.Auth_Authenticate_FullMethodName {
		return invoke(ctx, method, request, reply, conn, options...)
	}
	err := invoke(s.withToken(ctx), method, request, reply, conn, options...)
	for _, login := range sourceLogins {
		if !slices.ContainsFunc(loginRefusals, func(refusal error) bool { return errors.Is(err, refusal) }) {
			break
		}
		s.token.Store(nil)
		answer, loginErr := pb.NewAuthClient(conn).Authenticate(ctx, login)
		if loginErr == nil {
			s.token.Store(&answer.Token)
		}
		if loginErr == nil || errors.Is(loginErr, rpctypes.ErrGRPCAuthNotEnabled) {
			err = invoke(s.withToken(ctx), method, request, reply, conn, options...)
		}
	}
	if ctx.Err() != nil {
		// After a restore, etcd waits for the log index that an earlier token names.
		s.token.Store(nil)
	}
	return err
}

// open renews the token with a read first, because a refused stream cannot be repeated here.
func (s *sourceLogin) open(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
	if _, err := pb.NewKVClient(conn).Range(ctx, &pb.RangeRequest{Key: []byte("health"), Serializable: true}, grpc.WaitForReady(true)); err != nil {
		return nil, err
	}
	return open(s.withToken(ctx), desc, conn, method, options...)
}
