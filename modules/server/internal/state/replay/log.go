package replay

import (
	"context"
	"fmt"
	"slices"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/disk/datadir"
)

// readBytes bounds the records that are in memory at once.
const readBytes = 4 << 20

// Log is a member's Raft log, read without a consensus node.
type Log struct {
	Dir     *datadir.Dir
	Records consensus.Log
	// Module wrote the log. It is nil if the binary lacks it.
	Module consensus.Driver
}

// Tail is the part of a log that a state has not applied: the entries after
// Applied, through Last. Those through Committed are known to be committed.
type Tail struct {
	Applied, Committed, Last consensus.Index
}

// String says what the tail holds, for an operator.
func (t Tail) String() string {
	return fmt.Sprintf("%d entries known to be committed, and %d that may be", t.Committed-t.Applied, t.Last-t.Committed)
}

// Tail returns what follows a state. It refuses a log that does not belong with it.
//
// An entry is known to be committed if the stored commit index covers it, or if
// this member is the only voter both before and after it.
func (l Log) Tail(ctx context.Context, at consensus.Position) (Tail, error) {
	tail := Tail{Applied: at.Index, Committed: at.Index, Last: at.Index}
	if continues, err := l.Dir.CheckLog(l.Records, at); err != nil || !continues {
		return tail, err
	}
	tail.Last = l.Records.Bounds().Last
	commit, self := l.Records.HardState().Commit, []consensus.ID{l.Dir.Stamp().MemberID}
	alone := slices.Equal(at.Configuration.Voters, self)
	err := l.read(ctx, at, tail.Last, func(entries []consensus.Entry) error {
		for _, e := range entries {
			wasAlone := alone
			if e.Configuration != nil {
				alone = slices.Equal(e.Configuration.Voters, self)
			}
			if e.Index == tail.Committed+1 && (e.Index <= commit || wasAlone && alone) {
				tail.Committed = e.Index
			}
		}
		return nil
	})
	return tail, err
}

// read visits, in groups, the entries that follow a position, through an index.
func (l Log) read(ctx context.Context, at consensus.Position, through consensus.Index, visit func([]consensus.Entry) error) error {
	for at.Index < through && ctx.Err() == nil {
		records, err := l.Records.Records(at.Index+1, through+1, readBytes)
		if err != nil {
			return err
		}
		entries := make([]consensus.Entry, len(records))
		for i, r := range records {
			e := &entries[i]
			e.Index, e.Term, at.Index = r.Index, r.Term, r.Index
			if r.Kind == consensus.KindCommand {
				e.Command = r.Data
			} else if e.Configuration, err = l.Module.DecodeConfiguration(r, at.Configuration); err != nil {
				return fmt.Errorf("log entry %d: %w", r.Index, err)
			}
			if e.Configuration != nil {
				at.Configuration = *e.Configuration
			}
		}
		if err := visit(entries); err != nil {
			return err
		}
	}
	return ctx.Err()
}
