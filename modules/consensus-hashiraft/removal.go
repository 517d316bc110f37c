package hashiraft

import (
	"context"

	"github.com/hashicorp/raft"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/consensus/await"
)

// The library does not let a voter campaign once its log holds its own removal,
// even uncommitted. Those that lack the entry still need that voter's vote, and
// it would refuse them for their shorter logs: a majority could be up and never
// elect a leader. So a follower is not sent its removal until that has
// committed, and a leader that holds its own does not count it against others.

func isConfiguration(entry *raft.Log) bool { return entry.Type == raft.LogConfiguration }

// awaitRemoval waits while a member's removal is unapplied. The change commits
// without that member.
func (n *node) awaitRemoval(ctx context.Context, id consensus.ID, term consensus.Term) error {
	return n.changed.Until(ctx, n.locked, func() error {
		if n.leadsIn(term) && n.leading.reconfiguring && n.leading.leaving == id {
			return await.ErrNotYet
		}
		return nil
	})
}

// lacksOnlyRemoval reports whether a candidate's log is this node's, but for a
// last entry that removes this node from an even number of voters. Voting for it
// is safe: had the entry committed, a majority of the other voters would hold
// it, and the candidate needs a majority of those too. With an odd number, a
// majority of the others can elect a leader without this node.
func (n *node) lacksOnlyRemoval(candidate voteRequest) bool {
	last := n.cfg.Log.Bounds().Last
	if uint64(last) != candidate.last+1 {
		return false
	}
	records, err := n.cfg.Log.Records(last, last+1, 0)
	if err != nil || raft.LogType(records[0].Kind) != raft.LogConfiguration || uint64(records[0].Term) != candidate.lastTerm {
		return false
	}
	remaining, err := decodeConfiguration(last, records[0].Data)
	return err == nil && remaining.Role(n.cfg.ID) == consensus.Absent && len(remaining.Voters)%2 == 1
}
