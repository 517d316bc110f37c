package move

import (
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/server/internal/format/command"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
)

// The refusals of clients' commands during a move.
var (
	ErrNotOwner  = status.Error(codes.Unavailable, "rung: the cluster that this one follows decides; see `rungctl status`")
	ErrUntrailed = status.Error(codes.FailedPrecondition, "rung: cannot compact revisions that the trailing source still lacks; see `rungctl status`")
	ErrDowngrade = status.Error(codes.FailedPrecondition, "rung: cannot downgrade during a move; end it first, with the steps that `rungctl status` gives")

	errAuthChange = status.Error(codes.FailedPrecondition,
		"rung: during a move, users and roles can be changed here only at cluster version 3.7.200 or later; upgrade every member")
)

// Admit refuses a command, other than a move's own, that the phase does not allow. Users
// and roles may change only if the cluster version closes the source, because the closing
// is what passes such changes on to it.
func (s State) Admit(c *recordpb.Command, closes bool) error {
	if !s.Phase.Active() {
		return nil
	}
	switch {
	case c.GetCluster().GetDowngrade() != "":
		return ErrDowngrade
	case ChangesUsers(c) && !closes:
		return errAuthChange
	case !s.Phase.Owns() && (command.TouchesKeys(c) || ChangesUsers(c)):
		return ErrNotOwner
	}
	return nil
}

// ChangesUsers reports whether a command changes users, roles or whether auth is on.
// Tokens are each side's own.
func ChangesUsers(c *recordpb.Command) bool {
	users := c.GetAuth()
	return users != nil && users.GetExtendTokens() == nil && users.GetOfferSecret() == nil
}
