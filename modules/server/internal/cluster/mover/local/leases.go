package local

import (
	"context"
	"maps"
	"slices"

	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

const leasesPerCommand = 10000

// ReplaceLeases makes the copy's leases those with the given times.
func (c *Cluster) ReplaceLeases(ctx context.Context, at move.Stamp, ttls map[int64]int64) error {
	return c.ChangeLeases(ctx, at, c.Parts.Leases.TTLs(), ttls)
}

// ChangeLeases commits the difference between two sets of leases. It leaves alone a
// lease that is in neither.
func (c *Cluster) ChangeLeases(ctx context.Context, at move.Stamp, from, to map[int64]int64) error {
	differing := slices.DeleteFunc(slices.Collect(maps.Keys(to)), func(id int64) bool { return from[id] == to[id] })
	for id := range from {
		if _, stays := to[id]; !stays {
			differing = append(differing, id)
		}
	}
	for ids := range slices.Chunk(differing, leasesPerCommand) {
		change := new(recordpb.MoveLeases)
		for _, id := range ids {
			if ttl := to[id]; ttl > 0 {
				change.Set = append(change.Set, &recordpb.LeaseGrant{Id: id, Ttl: ttl})
			} else {
				change.Drop = append(change.Drop, id)
			}
		}
		if err := c.Propose(ctx, at, &recordpb.MoveCommand{Op: &recordpb.MoveCommand_Leases{Leases: change}}); err != nil {
			return err
		}
	}
	return nil
}
