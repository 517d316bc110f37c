package api

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/core/backend"
)

// electionsAwaited is how many election timeouts a backup waits for a leader.
const electionsAwaited = 3

// backupView returns a state with every write that was acknowledged before the call.
// Its refusals are not Unavailable, which etcd's client would retry without a word.
func (s *Maintenance) backupView(ctx context.Context) (backend.View, error) {
	if s.Node.Status().Leader == 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, electionsAwaited*s.Election)
		defer cancel()
	}
	if err := s.Barrier(ctx); err != nil {
		return nil, status.Errorf(codes.FailedPrecondition, "rung: this member is not confirmed by a quorum, and its backup could lack acknowledged writes (%s). "+
			"Try another member, or stop this one and run `rung snapshot save --data-dir %s FILE`", status.Convert(err).Message(), s.Dir.Path())
	}
	if s.State.Alarms.Suspects(s.Headers.Member) {
		return nil, status.Errorf(codes.FailedPrecondition, "rung: a CORRUPT alarm says that this member's data may be wrong. "+
			"Try another member, or stop this one and run `rung snapshot save --ignore-alarm --data-dir %s FILE`", s.Dir.Path())
	}
	return s.Machine.View()
}
