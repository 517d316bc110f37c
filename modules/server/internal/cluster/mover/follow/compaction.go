package follow

import (
	"context"

	"github.com/rungkv/rung/modules/server/internal/cluster/mover/local"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

// CompactionSource is a member of the source.
type CompactionSource interface {
	Compaction(ctx context.Context, above int64) (int64, error)
}

// PollCompaction compacts the copy where the source has.
func PollCompaction(ctx context.Context, c *local.Cluster, s move.State, m CompactionSource) error {
	compacted, err := m.Compaction(ctx, max(c.Parts.Keys.CompactRevision(), 1))
	if err != nil || compacted == 0 {
		return err
	}
	return Compacted(ctx, c, s.Stamp, compacted)
}

// Compacted compacts the copy at a revision where the source has, if it has come so far.
func Compacted(ctx context.Context, c *local.Cluster, at move.Stamp, revision int64) error {
	return c.Propose(ctx, at, &recordpb.MoveCommand{Op: &recordpb.MoveCommand_Compacted{Compacted: revision}})
}
