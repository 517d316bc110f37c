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
	err := l.read(ctx, at, tail.Last, func(entries []entry) error {
		for _, e := range entries {
			wasAlone := alone
			if e.Configuration != nil {
				alone = slices.Equal(e.Configuration.Voters, self)
			}
			if e.Index == tail.Committed+1 && !e.opaque && (e.Index <= commit || wasAlone && alone) {
				tail.Committed = e.Index
			}
		}
		return nil
	})
	return tail, err
}

// entry is a decoded record.
type entry struct {
	consensus.Entry
	// opaque marks a record of a module that cannot decode it. It holds no command,
	// but may change Raft's configuration.
	opaque bool
}

// read visits, in groups, the entries that follow a position, through an index.
func (l Log) read(ctx context.Context, at consensus.Position, through consensus.Index, visit func([]entry) error) error {
	decoder, decodes := l.Module.(consensus.ConfigurationDecoder)
	for at.Index < through && ctx.Err() == nil {
		records, err := l.Records.Records(at.Index+1, through+1, readBytes)
		if err != nil {
			return err
		}
		entries := make([]entry, len(records))
		for i, r := range records {
			e := &entries[i]
			e.Index, e.Term, at.Index = r.Index, r.Term, r.Index
			switch {
			case r.Kind == consensus.KindCommand:
				e.Command = r.Data
			case !decodes:
				e.opaque = true
			default:
				if e.Configuration, err = decoder.DecodeConfiguration(r, at.Configuration); err != nil {
					return fmt.Errorf("log entry %d: %w", r.Index, err)
				}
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
