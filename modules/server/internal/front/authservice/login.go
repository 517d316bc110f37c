package authservice

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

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
