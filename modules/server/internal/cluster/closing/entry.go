package closing

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/rungkv/rung/modules/server/internal/cluster/etcdcall"
	"github.com/rungkv/rung/modules/server/internal/state/auth"
)

// ErrNoWayIn says that the credentials are not an admin's.
var ErrNoWayIn = errors.New("the source does not accept these credentials for the root role; " +
	"give --user, or --cert and --key, of a user that has the root role on Rung, with the password that it has there. " +
	"If that was changed while the source was out of reach, give the former one")

// refused reports whether a request or a login has failed for want of the right credentials.
func refused(err error) bool {
	return etcdcall.NeedsLogin(err) ||
		errors.Is(err, rpctypes.ErrGRPCAuthFailed) || errors.Is(err, rpctypes.ErrGRPCAuthNotEnabled) || errors.Is(err, auth.ErrNoPassword)
}

// Login is a user and its password.
type Login struct{ User, Password string }

// Credentials are what an operator shows to the source when it is open. They are empty
// for one who has a certificate, or needs none.
type Credentials struct {
	Login
	// JWT is a token that was signed outside the source.
	JWT string
}

// entry is a connection that finds its way in to a source, closed or open, and finds
// another when that way is taken down.
type entry struct {
	conn grpc.ClientConnInterface
	Credentials
	timeout time.Duration

	mu    sync.Mutex
	token string
	// logins counts the tokens, so that requests that are refused together share one.
	logins int
	// secrets are the passwords that the rescue role showed last.
	secrets []string
}

// Enter returns a connection that has the root role on the source behind conn, if the
// credentials or conn's certificate have it on Rung. conn itself must not log in. Each
// request may take the timeout.
func Enter(conn grpc.ClientConnInterface, credentials Credentials, timeout time.Duration) grpc.ClientConnInterface {
	return &entry{conn: conn, Credentials: credentials, timeout: timeout}
}

func (e *entry) Invoke(ctx context.Context, method string, request, reply any, options ...grpc.CallOption) error {
	for try := 1; ; try++ {
		token, logins := e.present()
		err := e.invoke(ctx, token, method, request, reply, options...)
		if !refused(err) || try == maxTries {
			return err
		}
		if err := e.enter(ctx, logins); err != nil {
			return err
		}
	}
}

// NewStream uses the login of the last request.
func (e *entry) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	token, _ := e.present()
	return e.conn.NewStream(withToken(ctx, token), desc, method, options...)
}

func (e *entry) present() (token string, logins int) {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.token, e.logins
}

func withToken(ctx context.Context, token string) context.Context {
	if token == "" {
		return ctx
	}
	return metadata.AppendToOutgoingContext(ctx, rpctypes.TokenFieldNameGRPC, token)
}

func (e *entry) invoke(ctx context.Context, token, method string, request, reply any, options ...grpc.CallOption) error {
	ctx, cancel := context.WithTimeout(ctx, e.timeout)
	defer cancel()
	return e.conn.Invoke(withToken(ctx, token), method, request, reply, append(options, grpc.MaxCallRecvMsgSize(math.MaxInt32))...)
}

// enter replaces the token that was refused. It prefers the rescue user, whom Open
// deletes last.
func (e *entry) enter(ctx context.Context, logins int) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.logins != logins {
		return nil
	}
	ways := []Login{{}, {rescue, RescuePassword}} // the first is the certificate or the token
	if e.User != "" {
		ways = slices.Insert(ways, 0, Login{standInPrefix + e.User, e.Password}, e.Login)
	}
	for tried := map[Login]bool{}; ; {
		for _, secret := range e.secrets {
			ways = slices.Insert(ways, 0, Login{rescue, secret})
		}
		ways = slices.DeleteFunc(ways, func(way Login) bool { return tried[way] })
		if len(ways) == 0 {
			return ErrNoWayIn
		}
		tried[ways[0]] = true
		if err := e.try(ctx, ways[0]); !refused(err) {
			return err
		}
	}
}

// try takes a way in if it has the root role, and learns the secret if it shows that.
func (e *entry) try(ctx context.Context, way Login) error {
	login := pb.AuthenticateResponse{Token: e.JWT}
	if way.User != "" {
		if err := e.invoke(ctx, "", pb.Auth_Authenticate_FullMethodName, &pb.AuthenticateRequest{Name: way.User, Password: way.Password}, &login); err != nil {
			return err
		}
	}
	var role pb.AuthRoleGetResponse
	err := e.invoke(ctx, login.Token, pb.Auth_RoleGet_FullMethodName, &pb.AuthRoleGetRequest{Role: rescue}, &role)
	if err != nil && !errors.Is(err, rpctypes.ErrGRPCRoleNotFound) {
		return err
	}
	if secrets := reveal(permissionsOf(role.Perm)); len(secrets) > 0 {
		e.secrets = secrets
	}
	if err := e.invoke(ctx, login.Token, pb.Auth_RoleList_FullMethodName, new(pb.AuthRoleListRequest), new(pb.AuthRoleListResponse)); err != nil {
		return err
	}
	e.token, e.logins = login.Token, e.logins+1
	return nil
}
