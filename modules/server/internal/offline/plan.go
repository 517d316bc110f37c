package offline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/schema"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/disk/datadir"
	"github.com/rungkv/rung/modules/server/internal/disk/raftlog"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
	"github.com/rungkv/rung/modules/server/internal/state/migration"
	"github.com/rungkv/rung/modules/server/internal/state/replay"
)

// plan is the migration of one directory, worked out before anything is written.
type plan struct {
	storage, target version.Version
	// cluster is the cluster version after the whole log.
	cluster version.Version
	// The entries through tail.Committed are applied and cut. The rest are kept.
	tail     replay.Tail
	lastTerm consensus.Term
	round    uint64
	// rows is the state that is migrated, for as long as the stored one is open.
	rows backend.Reader
	// plans go down to the lower of the cluster version and the target, and up
	// from there. So what an unfinished downgrade had dropped logically does
	// not come back.
	plans []schema.Plan
	// conflict is why the kept entries rule the migration out.
	conflict error
}

func planMigration(ctx context.Context, env Env, dir *datadir.Dir, s stopped, target version.Version) (*plan, error) {
	m := &plan{target: target, lastTerm: s.applied.Term, rows: s.view, cluster: s.cluster.Version.Cluster}
	var failure error
	var reached consensus.Index
	err := env.withReplay(dir, raftlog.Options{ReadOnly: true}, func(log replay.Log) (err error) {
		if m.tail, err = log.Tail(ctx, s.applied); err != nil {
			return err
		}
		if m.tail.Last > m.tail.Applied {
			if m.lastTerm, err = log.Records.Term(m.tail.Last); err != nil {
				return err
			}
		}
		if m.round, err = dir.NextRound(m.lastTerm); err != nil {
			return err
		}
		if _, unfinished := dir.Migrating(); unfinished {
			// The interrupted run has dealt with the log, and may have rewritten rows since.
			m.tail.Committed = m.tail.Applied
			return nil
		}
		r, err := replay.Rehearse(ctx, env.Release, log, s.view, target, m.round)
		m.tail, m.rows, m.cluster, m.conflict, failure = r.Tail, r.Committed, r.Cluster, r.Conflict, r.Failure
		reached = r.Reached
		return err
	})
	if err != nil {
		return nil, err
	}
	if s.cluster, err = membership.Read(m.rows); err != nil {
		return nil, err
	}
	if err := checkNotMoving(m.rows, target); err != nil {
		return nil, err
	}
	m.storage = slices.MaxFunc([]version.Version{dir.StorageVersion(), s.cluster.Version.Cluster}, version.Version.Compare)
	m.cluster = cmp.Or(m.cluster, m.storage)
	if failure != nil {
		printf(env.Stderr, "Warning: %v. That entry and those after it are left for the target to apply.\n", failure)
		m.conflict = cmp.Or(m.conflict, checkUnrehearsed(ctx, env, dir, s, reached, lower(m.cluster, target)))
	}
	lowest := lower(cmp.Or(s.cluster.Version.Cluster, m.storage), target)
	down, errDown := migration.Schema().Plan(m.storage, lowest)
	up, errUp := migration.Schema().Plan(lowest, target)
	m.plans = slices.DeleteFunc([]schema.Plan{down, up}, func(p schema.Plan) bool { return len(p.Steps) == 0 })
	return m, errors.Join(errDown, errUp)
}

func lower(a, b version.Version) version.Version {
	return slices.MinFunc([]version.Version{a, b}, version.Version.Compare)
}

// checkUnrehearsed judges by their labels the entries that this binary cannot get
// to. They must be readable at a version, and leave it as it is.
func checkUnrehearsed(ctx context.Context, env Env, dir *datadir.Dir, s stopped, reached consensus.Index, at version.Version) error {
	log, err := scanLog(ctx, env, dir, s, reached)
	switch {
	case err != nil:
		return err
	case at.Less(log.TailNeeds):
		return fmt.Errorf("log entry %d is not yet applied and needs release %s, which is above %s", log.TailNeedsAt, log.TailNeeds, at)
	case log.Transition != 0:
		return fmt.Errorf("log entry %d is not yet applied and is a version transition", log.Transition)
	}
	return nil
}
