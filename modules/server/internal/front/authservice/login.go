package authservice

import (
	"context"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/modules/server/internal/state/auth"
)

// errLoginNeedsQuorum is Unavailable, like the timeout that a longer wait would end in.
var errLoginNeedsQuorum = status.Error(codes.Unavailable,
	"rung: a login needs a quorum, and none has answered in time. If the quorum is lost and you want a backup, "+
		"stop this member and run `rung snapshot save --data-dir DIR FILE`")

// currentForLogin is current, but answers just before the caller's deadline.
// etcdctl logs in before it asks for a backup, and would otherwise give up
// without a cause.
func (s *Service) currentForLogin(ctx context.Context) (*auth.View, error) {
	deadline, limited := ctx.Deadline()
	if !limited {
		return s.current(ctx)
	}
	waiting, cancel := context.WithDeadline(ctx, deadline.Add(-time.Until(deadline)/10))
	defer cancel()
	st, err := s.current(waiting)
	if err != nil && waiting.Err() != nil && ctx.Err() == nil {
		return nil, errLoginNeedsQuorum
	}
	return st, err
}

func (s *Service) checkPassword(ctx context.Context, st *auth.View, name, password string) error {
	if u := st.User(name); u.GetNoPassword() {
		return auth.ErrNoPassword
	} else if u != nil {
		if matches, err := s.passwords.match(ctx, u.PasswordHash, password); matches || err != nil {
			return err
		}
	}
	s.guard.cfg.Logger.Warn("refused a login with a wrong user name or password", "user", fmt.Sprintf("%.256s", name))
	return rpctypes.ErrGRPCAuthFailed
}

// AdmitToStatus refuses an anonymous client while auth is on. In place of a login
// it takes [admin.WithPassword], which it checks against this member's state. That
// state may be behind, so it gives no token for the password.
func (s *Service) AdmitToStatus(ctx context.Context) error {
	caller, err := s.guard.Caller(ctx)
	st := s.guard.store.View()
	if err != nil || caller != nil || !st.Enabled() {
		return err
	}
	names, passwords := metadata.ValueFromIncomingContext(ctx, admin.UserKey), metadata.ValueFromIncomingContext(ctx, admin.PasswordKey)
	if len(names) == 0 || len(passwords) == 0 {
		return rpctypes.ErrGRPCUserEmpty
	}
	return s.checkPassword(ctx, st, names[0], passwords[0])
}
