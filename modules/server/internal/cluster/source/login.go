package source

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/server/internal/cluster/closing"
	"github.com/rungkv/rung/modules/server/internal/cluster/etcdcall"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

// noToken is ignored while auth is off and refused while it is on. A request with no
// token at all would go by the certificate, which may have the root role.
const noToken = "none"

// orAbandon ends the advice for a refusal, which is also what a closed source gives.
const orAbandon = ", or run `rungctl move abandon` on it if another move has closed it"

// Refusal says that the source did not run a request, for want of a login. It is
// worded for the operator, since a client would take the source's error for its own.
type Refusal struct {
	// WrongPassword says that the user does not exist, or has another password.
	WrongPassword bool
	text          string
}

func (r Refusal) Error() string { return r.text }

// GRPCStatus lets a client of this member be given the error.
func (r Refusal) GRPCStatus() *status.Status {
	return status.New(codes.FailedPrecondition, "rung: "+r.text)
}

// Refused reports whether err is a [Refusal].
func Refused(err error) bool {
	_, is := errors.AsType[Refusal](err)
	return is
}

// login is one identity on one member of the source. Without a user it never logs in.
type login struct {
	user     string
	password func() (string, error)
	// limited says that the user lacks the root role, so a denial is an answer.
	limited bool
	token   atomic.Pointer[string]
	// dial is the connection on which the token was last used.
	dial atomic.Uint64
	// renewing lets many refused calls share one login.
	renewing *semaphore.Weighted
}

func newLogin(user string, password func() (string, error)) *login {
	l := &login{user: user, password: password, renewing: semaphore.NewWeighted(1)}
	l.token.Store(new(""))
	return l
}

var anonymous = func() *login {
	l := newLogin("", nil)
	l.token.Store(new(noToken))
	return l
}()

// rootLogins are the operator's flags, and the key while the source may be closed.
// The one that worked last comes first.
func (l *link) rootLogins() []*login {
	key := l.cfg.Key()
	if key == "" {
		return []*login{l.operator}
	}
	withKey := l.loginOf(closing.User, string(key))
	if l.worked.Load() == withKey {
		return []*login{withKey, l.operator}
	}
	return []*login{l.operator, withKey}
}

func (l *link) loginOf(user, password string) *login {
	l.mu.Lock()
	defer l.mu.Unlock()
	if known := l.byUser[user]; known != nil {
		if same, _ := known.password(); same == password {
			return known
		}
	}
	fresh := newLogin(user, func() (string, error) { return password, nil })
	fresh.limited = user != closing.User
	fresh.token.Store(new(noToken))
	l.byUser[user] = fresh
	return fresh
}

func (m *Member) only(l *login) *Member {
	return &Member{link: m.link, guard: m.guard, logins: func() []*login { return []*login{l} }}
}

// Anonymous returns a member whose requests are refused if the source has auth on.
func (m *Member) Anonymous() *Member { return m.only(anonymous) }

// WithKey returns a member whose requests are refused once a source with auth on has
// been opened.
func (m *Member) WithKey(key move.Key) *Member { return m.As(closing.User, string(key)) }

// KeyFirst returns a member that uses the key whenever that works. Such a request is
// refused if it arrives after a source with auth on has been opened.
func (m *Member) KeyFirst() *Member {
	return &Member{link: m.link, guard: m.guard, logins: func() []*login {
		logins := m.logins()
		if logins[0] == m.operator {
			slices.Reverse(logins)
		}
		return logins
	}}
}

// As returns a member that logs in as one user only.
func (m *Member) As(user, password string) *Member { return m.only(m.loginOf(user, password)) }

// loggedIn makes a call with each login in turn, until one is not refused.
func (m *Member) loggedIn(ctx context.Context, method string, call func(context.Context) error) (err error) {
	var refusal error
	for i, l := range m.logins() {
		if dial := m.dials.Load(); l.dial.Swap(dial) != dial {
			m.forgetToken(l)
		}
		token := l.token.Load()
		if err = m.try(ctx, l, *token, method, call); Refused(err) && l.user != "" {
			if err = m.logIn(ctx, l, token); err == nil {
				err = m.try(ctx, l, *l.token.Load(), method, call)
			}
		}
		if status.Code(err) == codes.DeadlineExceeded {
			m.forgetToken(l)
		}
		if !Refused(err) {
			if i > 0 {
				m.worked.Store(l)
			}
			return err
		}
		// The key's refusal is the one to report, because a closed source is expected to
		// refuse the operator's login.
		if refusal == nil || l != m.operator {
			refusal = err
		}
	}
	return refusal
}

// forgetToken drops a token that may be from before a restore. etcd does not refuse such a
// token: it waits for the log index that the token names. A restore shows as a new
// connection, or behind a proxy as a call that gets no answer.
func (m *Member) forgetToken(l *login) {
	if l == m.operator {
		l.token.Store(new(""))
	} else {
		l.token.Store(new(noToken))
	}
}

func (m *Member) try(ctx context.Context, l *login, token, method string, call func(context.Context) error) error {
	if m.guard != nil {
		if err := m.guard(ctx); err != nil {
			return err
		}
	}
	if token != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, rpctypes.TokenFieldNameGRPC, token)
	}
	err := call(ctx)
	if !etcdcall.NeedsLogin(err) || l.limited && errors.Is(err, rpctypes.ErrGRPCPermissionDenied) {
		return err
	}
	if namesUser(method) && (errors.Is(err, rpctypes.ErrGRPCUserNotFound) || errors.Is(err, rpctypes.ErrGRPCUserEmpty)) {
		// The error may be about the user in the request, and not about the caller.
		switch _, listing := pb.NewAuthClient(m.conn).UserList(ctx, new(pb.AuthUserListRequest)); {
		case listing == nil:
			return err
		case !etcdcall.NeedsLogin(listing):
			return listing
		}
	}
	if l.user == closing.User {
		return Refusal{text: fmt.Sprintf("the source refuses the user %q that this cluster gave it (%s)", l.user, Explain(err))}
	}
	return Refusal{text: fmt.Sprintf("the source refuses this member (%s); give --follow-user or --follow-cert a user with the root role%s", Explain(err), orAbandon)}
}

func namesUser(method string) bool {
	return strings.HasPrefix(method, "/etcdserverpb.Auth/User") && method != pb.Auth_UserList_FullMethodName
}

// logIn replaces a token that was refused, unless another call has done so.
func (m *Member) logIn(ctx context.Context, l *login, refused *string) error {
	if err := l.renewing.Acquire(ctx, 1); err != nil {
		return status.FromContextError(err).Err()
	}
	defer l.renewing.Release(1)
	if now := l.token.Load(); now != refused && *now != "" && *now != noToken {
		return nil
	}
	password, err := l.password()
	if err != nil {
		return Refusal{text: err.Error()}
	}
	reply, err := pb.NewAuthClient(m.conn).Authenticate(ctx, &pb.AuthenticateRequest{Name: l.user, Password: password})
	switch {
	case errors.Is(err, rpctypes.ErrGRPCAuthNotEnabled):
		return nil
	case errors.Is(err, rpctypes.ErrGRPCAuthFailed) && l == m.operator:
		return Refusal{true, fmt.Sprintf("the source refuses the login of %q; correct --follow-user or the file in --follow-password-file%s", l.user, orAbandon)}
	case errors.Is(err, rpctypes.ErrGRPCAuthFailed):
		return Refusal{true, fmt.Sprintf("the source no longer has the user %q that this cluster gave it", l.user)}
	case err != nil:
		return err
	}
	l.token.Store(&reply.Token)
	return nil
}
