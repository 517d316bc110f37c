package offline

import (
	"context"
	"fmt"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/disk/datadir"
	"github.com/rungkv/rung/modules/server/internal/disk/raftlog"
	"github.com/rungkv/rung/modules/server/internal/format/command"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
	"github.com/rungkv/rung/modules/server/internal/state/replay"
)

const scanBytes = 4 << 20

// logSummary describes a log. Its tail is the entries that the stored state
// has not applied; any of them may have been acknowledged.
type logSummary struct {
	// Base and Last bound the entries, as in [consensus.Bounds].
	Base consensus.Index `json:"base_index"`
	Last consensus.Index `json:"last_index"`
	// LastTerm and Last rank members: the highest has every committed entry that any has.
	LastTerm consensus.Term `json:"last_term"`
	// Committed is the last entry that is known to be committed.
	Committed consensus.Index `json:"committed_index"`
	// Needs is the oldest release that can read every entry. It leaves out a
	// command that reached the log just after a downgrade below its label: every
	// release refuses that by the label alone, without decoding it.
	Needs version.Version `json:"oldest_reader"`

	Tail uint64 `json:"unapplied_entries"`
	// TailNeeds is the oldest release that can read the tail, and TailNeedsAt
	// the first entry that says so.
	TailNeeds   version.Version `json:"unapplied_oldest_reader"`
	TailNeedsAt consensus.Index `json:"-"`
	// Transition is the tail's first version transition, if it has one.
	Transition consensus.Index `json:"unapplied_version_transition,omitempty"`
}

// scanLog reads a whole log, whose tail follows an index, and changes nothing.
func scanLog(ctx context.Context, env Env, dir *datadir.Dir, s stopped, applied consensus.Index) (logSummary, error) {
	base := release.All().Base()
	sum := logSummary{Needs: base, TailNeeds: base}
	err := env.withReplay(dir, raftlog.Options{ReadOnly: true}, func(log replay.Log) error {
		bounds := log.Records.Bounds()
		sum.Base, sum.Last = bounds.Base, bounds.Last
		tail, err := log.Tail(ctx, s.applied)
		if err != nil {
			return err
		}
		sum.Committed = tail.Committed
		if sum.LastTerm, err = log.Records.Term(bounds.Last); err != nil {
			return err
		}
		for next := bounds.Base + 1; next <= bounds.Last && ctx.Err() == nil; {
			records, err := log.Records.Records(next, bounds.Last+1, scanBytes)
			if err != nil {
				return err
			}
			for _, r := range records {
				if err := sum.add(r, r.Index > applied && r.Index <= tail.Last, s, dir.StorageVersion()); err != nil {
					return fmt.Errorf("log entry %d: %w", r.Index, err)
				}
			}
			next += consensus.Index(len(records))
		}
		return ctx.Err()
	})
	return sum, err
}

func (sum *logSummary) add(r consensus.Record, unapplied bool, s stopped, storage version.Version) error {
	if unapplied {
		sum.Tail++
	}
	if r.Kind != consensus.KindCommand {
		return nil
	}
	proposals, err := command.Unpack(r.Data)
	if err != nil {
		return err
	}
	for _, p := range proposals {
		for _, e := range p.Envelopes {
			needs, err := command.Label(e)
			if err != nil {
				return err
			}
			// The storage version falls only once the log is cut through the
			// downgrade, and rises only at a transition.
			if refused := storage.Less(needs) && sum.Transition == 0; !refused && sum.Needs.Less(needs) {
				sum.Needs = needs
			}
			if !unapplied {
				continue
			}
			if sum.TailNeeds.Less(needs) {
				sum.TailNeeds, sum.TailNeedsAt = needs, r.Index
			}
			if s.release.Version().Less(needs) {
				continue
			}
			c, err := command.Open(e, s.release.Version())
			if err != nil {
				return err
			}
			if sum.Transition == 0 && isTransition(c.GetCluster(), s.cluster) {
				sum.Transition = r.Index
			}
		}
	}
	return nil
}

// isTransition leaves out a command from before an offline migration, which
// every member refuses.
func isTransition(c *recordpb.ClusterCommand, cluster *membership.State) bool {
	return c.GetGeneration() == cluster.Generation && membership.IsVersionTransition(c)
}
