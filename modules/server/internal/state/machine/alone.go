package machine

import (
	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
)

// KeepOnly makes one member Raft's only voter in a stopped state at a position,
// and forgets every proposer. The log must hold no entry after that position.
func KeepOnly(b backend.Batch, self consensus.ID, at consensus.Position) error {
	at.Configuration = consensus.Configuration{Index: at.Index, Voters: []consensus.ID{self}}
	return writeProgress(b, at, nil)
}
