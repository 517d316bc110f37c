package replay

import (
	"context"
	"errors"
	"fmt"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/disk/overlay"
	"github.com/rungkv/rung/modules/server/internal/disk/storage"
	"github.com/rungkv/rung/modules/server/internal/format/command"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// Rehearsal is what an offline migration would do with a log's tail.
type Rehearsal struct {
	// The migration applies the entries through Tail.Committed, and keeps the rest.
	Tail Tail
	// Committed holds the rows after the entries that are applied.
	Committed backend.View
	// Reached is the last entry that was rehearsed, and Cluster the cluster version
	// there. Reached is Tail.Last, unless Failure says why this binary cannot apply
	// the next entry.
	Reached consensus.Index
	Cluster version.Version
	Failure error
	// Conflict names the first kept entry that would act otherwise after the
	// migration than before it. Members would then differ by where they stopped.
	Conflict error
}

// Rehearse applies the log to an overlay. Each entry that is not known to be
// committed is applied twice: as another member may have done before it stopped,
// and as this one would after a migration to target, in the given round.
func Rehearse(ctx context.Context, binary release.Binary, log Log, stored backend.Reader, target version.Version, round uint64) (r Rehearsal, err error) {
	rows := overlay.New(stored)
	before, err := openOverlay(binary, log.Dir, rows)
	if err != nil {
		return r, err
	}
	if r.Tail, err = log.Tail(ctx, before.machine.Position()); err != nil {
		return r, err
	}
	r.Reached, r.Cluster = r.Tail.Applied, before.Members.ClusterVersion()
	if err := r.apply(ctx, log, before, r.Tail.Committed, func(consensus.Entry, version.Version) {}); err != nil {
		return r, err
	}
	r.Tail.Committed = r.Reached
	if r.Committed, err = rows.View(); err != nil {
		return r, err
	}

	migrated := overlay.New(r.Committed)
	if err := storage.Write(migrated, func(b backend.Batch) error { return membership.ResetVersion(b, target, round) }); err != nil {
		return r, err
	}
	after, err := openOverlay(binary, log.Dir, migrated)
	if err == nil && !after.Members.Enabled(release.RevisionGaps) {
		err = after.machine.UpdateKeys(func(keys *mvcc.Writer) error { keys.DropGaps(); return nil })
	}
	if err != nil {
		return r, err
	}
	err = r.apply(ctx, log, before, r.Tail.Last, func(e consensus.Entry, was version.Version) {
		if r.Conflict != nil {
			return
		}
		if err := compare(e, was, before, after); err != nil {
			r.Conflict = fmt.Errorf("log entry %d is not known to be committed, and %w", e.Index, err)
		}
	})
	return r, err
}

// apply applies entries one by one, until one fails. It passes each to applied,
// with the cluster version that the entry found.
func (r *Rehearsal) apply(ctx context.Context, log Log, s state, through consensus.Index, applied func(consensus.Entry, version.Version)) error {
	return log.read(ctx, s.machine.Position(), through, func(entries []consensus.Entry) error {
		for _, e := range entries {
			if r.Failure == nil {
				r.Failure = s.try(e)
			}
			if r.Failure != nil {
				break
			}
			was := r.Cluster
			r.Reached, r.Cluster = e.Index, s.Members.ClusterVersion()
			applied(e, was)
		}
		return nil
	})
}

// try turns a panic into an error, because an entry that crashes this release may
// be the reason for the migration.
func (s state) try(e consensus.Entry) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("cannot apply entry %d: panic: %v", e.Index, cause)
		}
	}()
	return s.machine.Apply([]consensus.Entry{e})
}

// compare applies an entry to the migrated state, after, and fails if it acts differently
// there. The unmigrated state, before, has applied it already, at cluster version was.
//
// A command that only the target refuses may pass: if it leaves the effects alone, as a
// lease checkpoint does, the migration drops what it wrote. A command that only the target
// accepts may not, because the members that refused it would lack its effects.
func compare(e consensus.Entry, was version.Version, before, after state) error {
	now, target := before.Members.ClusterVersion(), after.Members.ClusterVersion()
	if now.Less(was) && now.Less(target) {
		return fmt.Errorf("is a downgrade to %s, which is below the target", now)
	}
	proposals, err := command.Unpack(e.Command)
	if err != nil {
		return err
	}
	for _, p := range proposals {
		for _, envelope := range p.Envelopes {
			if command.Gate(envelope, was) != nil && command.Gate(envelope, now) != nil && command.Gate(envelope, target) == nil {
				return fmt.Errorf("needs release %s, which is above the cluster version %s", envelope.Needs, now)
			}
		}
	}
	if err := after.try(e); err != nil {
		return errors.Join(fmt.Errorf("fails at %s", target), err)
	}
	if before.effects() != after.effects() {
		return fmt.Errorf("has another result at %s than at %s", target, now)
	}
	return nil
}

// effects sums up what clients see of a state. It is the same at every storage
// version, and changes with every command that they can tell from a refusal.
type effects struct {
	revision, compacted, keys int64
	authRevision              uint64
	authEnabled               bool
	moving, safeguarded       bool
	leases, alarms            int
	members, voters           int
}

func (s state) effects() effects {
	store, auth, cluster := s.Keys.SummaryWithoutGaps(), s.Auth.View(), s.Members.Current()
	return effects{
		revision: store.Revision, compacted: store.CompactRevision, keys: store.Keys,
		authRevision: auth.Revision(), authEnabled: auth.Enabled(),
		moving: s.Move.Current().Phase.Active(), safeguarded: s.Move.Current().NeedsSafeguards(),
		leases: s.Leases.Len(), alarms: len(s.Alarms.All()),
		members: len(cluster.Members), voters: len(cluster.Voters()),
	}
}
