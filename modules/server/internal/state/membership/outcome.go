package membership

import (
	"context"
	"errors"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/format/command"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
)

// Change proposes an operator's command, which was decided on in state before.
// If the command reaches this member only inside a snapshot, the state that the
// snapshot brought gives the answer.
func (s *Store) Change(ctx context.Context, p Proposer, before *State, c *recordpb.ClusterCommand) (proto.Message, error) {
	result, err := before.Propose(ctx, p, c)
	if after := s.Current(); errors.Is(err, command.ErrOutcomeUnknown) && succeeded(c, before, after) {
		return after.List(), nil
	}
	return result, err
}

// succeeded reports whether the states on either side of a command that has been
// through the log show that it was not refused.
func succeeded(c *recordpb.ClusterCommand, before, after *State) bool {
	id := consensus.ID(c.GetMember())
	was, existed := before.Member(id)
	is, exists := after.Member(id)
	switch op := c.GetOp().(type) {
	case *recordpb.ClusterCommand_Hold, *recordpb.ClusterCommand_Cancel:
		// These commands are refused only after an offline migration, so later commands need
		// not be considered.
		return after.Generation == c.GetGeneration()
	case *recordpb.ClusterCommand_Downgrade:
		return after.Version.Cluster.String() == op.Downgrade
	case *recordpb.ClusterCommand_Add:
		return !existed && !before.IsRemoved(id) && (exists || after.IsRemoved(id))
	case *recordpb.ClusterCommand_Remove:
		return existed && !exists
	case *recordpb.ClusterCommand_Update:
		return exists && slices.Equal(is.PeerURLs, op.Update.GetPeerUrls())
	case *recordpb.ClusterCommand_Promote:
		return was.Learner && exists && !is.Learner
	default:
		return false
	}
}
