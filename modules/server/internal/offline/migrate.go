package offline

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"slices"
	"time"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/schema"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/base/failpoint"
	"github.com/rungkv/rung/modules/server/internal/disk/datadir"
	"github.com/rungkv/rung/modules/server/internal/disk/raftlog"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
	"github.com/rungkv/rung/modules/server/internal/state/migration"
	"github.com/rungkv/rung/modules/server/internal/transact"
)

var batchLimit = schema.Volume{Rows: 8192, Bytes: 4 << 20}

type migrateFlags struct {
	dataDir, target, backend string
	dryRun, mark, force      bool
	timeout                  time.Duration
}

func defineMigrate(flags *flag.FlagSet) action {
	var f migrateFlags
	flags.StringVar(&f.dataDir, "data-dir", "", "The stopped member's data directory, `DIR`.")
	flags.StringVar(&f.target, "target-version", "", "The release, `X.Y`, to migrate to. Stop every member first, and give each the same target.")
	flags.StringVar(&f.backend, "backend", "", "The backend, `NAME`, to convert to. The other members may keep running.")
	flags.BoolVar(&f.dryRun, "dry-run", false, "Check and report, and change nothing.")
	flags.BoolVar(&f.mark, "mark", false, "Migrate a member that is already at the target, because the others were not.")
	flags.BoolVar(&f.force, "force", false, "Refused: etcdutl's flag stamps data without migrating it.")
	flags.DurationVar(&f.timeout, "timeout", 0, "How long to wait for a directory that is in use.")
	return func(ctx context.Context, env Env, _ []string) error { return f.run(ctx, env) }
}

func (f migrateFlags) run(ctx context.Context, env Env) (err error) {
	switch {
	case f.dataDir == "":
		return usagef("--data-dir is required")
	case (f.target == "") == (f.backend == ""):
		return usagef("give either --target-version or --backend")
	case f.force:
		return usagef("there is no --force: the target could not read data that was only stamped for it. Leave the flag out")
	}
	var target version.Version
	if f.target != "" {
		if target, err = release.Catalogue().Resolve(f.target); errors.Is(err, version.ErrFormat) {
			return usagef("--target-version %w", err)
		} else if err != nil {
			return fmt.Errorf("%w. Use a binary that serves both the directory's release and the target", err)
		}
	}
	dir, err := lockDir(ctx, f.dataDir, f.timeout)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, dir.Close()) }()
	if begun, _ := dir.Migrating(); begun != target {
		if err := dir.CheckSettled(); err != nil {
			return err
		}
	}
	if f.backend != "" {
		return convert(ctx, env, dir, backend.Name(f.backend), f.dryRun)
	}
	return f.migrate(ctx, env, dir, target)
}

// move is a checked migration of one directory.
type move struct {
	storage, target version.Version
	applied         consensus.Position
	log             logSummary
	// plans go down to the lower of the cluster version and the target, and up
	// from there. So what an unfinished downgrade had dropped logically does
	// not come back.
	plans []schema.Plan
}

func (f migrateFlags) migrate(ctx context.Context, env Env, dir *datadir.Dir, target version.Version) error {
	var m *move
	err := env.withState(dir, func(s stopped) (err error) {
		_, unfinished := dir.Migrating()
		cluster := cmp.Or(s.cluster.Version.Cluster, dir.StorageVersion())
		if m, err = checkMove(ctx, dir, s, cluster, target); err != nil {
			return err
		}
		switch {
		case cluster == target && m.storage == target && !unfinished && !f.mark:
			m = nil
			printf(env.Stdout, "%s is already at storage version %s, and is %s. Nothing was changed.\n", dir.Path(), target, dir.Stamp().Mark.Describe())
			printf(env.Stdout, "If other members are migrated and this one's mark differs from theirs, repeat the command with --mark.\n")
		case f.dryRun:
			return m.report(ctx, env, s.view)
		}
		return nil
	})
	if err != nil || m == nil || f.dryRun {
		return err
	}
	if err := m.carryOut(ctx, env, dir); err != nil {
		return errors.Join(err, dir.CheckSettled())
	}
	printf(env.Stdout, "Migrated %s to storage version %s. Migrate every other member to the same version before starting any.\n", dir.Path(), target)
	return nil
}

// checkMove refuses a tail that members would not all apply alike: some have
// applied an entry at the old version that others will apply at the new one.
func checkMove(ctx context.Context, dir *datadir.Dir, s stopped, cluster, target version.Version) (*move, error) {
	log, err := scanLog(ctx, dir, s)
	if err != nil {
		return nil, err
	}
	const wayOut = "Nothing was changed. Start the cluster on its present release, let it settle, stop each member with SIGTERM and try again"
	lower := slices.MinFunc([]version.Version{cluster, target}, version.Version.Compare)
	switch {
	case lower.Less(log.TailNeeds):
		return nil, fmt.Errorf("log entry %d is not yet applied and needs release %s, which is above %s. %s", log.TailNeedsAt, log.TailNeeds, lower, wayOut)
	case log.Transition != 0:
		return nil, fmt.Errorf("log entry %d is not yet applied and is a version transition. %s", log.Transition, wayOut)
	}
	m := &move{storage: dir.StorageVersion(), target: target, applied: s.applied, log: log}
	down, errDown := migration.Schema().Plan(m.storage, lower)
	up, errUp := migration.Schema().Plan(lower, target)
	m.plans = slices.DeleteFunc([]schema.Plan{down, up}, func(p schema.Plan) bool { return len(p.Steps) == 0 })
	return m, errors.Join(errDown, errUp)
}

func (m *move) report(ctx context.Context, env Env, view backend.View) error {
	lines := []string{"RELEASE\tACTION\tDATA\tROWS\tSIZE\tSIZE AFTER"}
	var disk int64
	for _, plan := range m.plans {
		estimate, err := plan.Estimate(ctx, view)
		if err != nil {
			return err
		}
		disk += estimate.DiskNeeded
		for _, e := range estimate.Steps {
			lines = append(lines, fmt.Sprintf("%s\t%s\t%s\t%d of %d\t%s\t%s",
				e.Release, e.Action, e.Subject, e.Changed.Rows, e.Scanned, size(e.Changed.Bytes), size(e.BytesAfter)))
		}
	}
	printf(env.Stdout, "Storage version %s can be migrated to %s.\n", m.storage, m.target)
	if len(lines) == 1 {
		lines = []string{"No row changes."}
	}
	if err := printColumns(env.Stdout, lines...); err != nil {
		return err
	}
	printf(env.Stdout, "Free disk needed: about %s.\nThe log is cut through entry %d; unapplied entries kept: %d.\nDry run: nothing was changed.\n",
		size(disk), m.applied.Index, m.log.Tail)
	return nil
}

// carryOut does steps that are all idempotent, while servers are barred.
func (m *move) carryOut(ctx context.Context, env Env, dir *datadir.Dir) error {
	if err := dir.Tidy(); err != nil {
		return err
	}
	if err := dir.BeginMigration(m.target); err != nil {
		return err
	}
	be, err := env.openLive(dir, backend.Options{})
	if err != nil {
		return err
	}
	finished, err := m.rewrite(ctx, env, be)
	if err := errors.Join(err, be.Close()); err != nil {
		return err
	}
	if err := dir.RecordMigrations(dir.Live(), finished); err != nil {
		return err
	}
	var lastTerm consensus.Term
	err = withLog(dir, raftlog.Options{}, func(log consensus.Log) (err error) {
		if err := consensus.Align(log, m.applied); err != nil {
			return err
		}
		if lastTerm, err = log.Term(log.Bounds().Last); err != nil {
			return err
		}
		return log.Compact(m.applied.Index)
	})
	if err != nil {
		return err
	}
	if err := dir.FinishMigration(m.applied.Term, lastTerm); err != nil {
		return err
	}
	failpoint.Reach("offline-marked")
	return nil
}

// rewrite returns the backend's count of migrations, with this one.
func (m *move) rewrite(ctx context.Context, env Env, be backend.Backend) (finished uint64, err error) {
	for _, plan := range m.plans {
		run := schema.Run{Plan: plan, Attempt: uint64(m.applied.Index), Limit: batchLimit}
		var survey schema.Progress
		err := transact.Read(be, func(view backend.View) (err error) {
			_, survey, err = run.Survey(ctx, view)
			return err
		})
		if err != nil {
			return 0, err
		}
		meter := newMeter(env.Stderr, fmt.Sprintf("Migrating rows from %s to %s", plan.From, plan.To))
		err = run.Finish(ctx, be, func(p schema.Progress) {
			meter.advance(p.Scanned, survey.Total)
			failpoint.Reach("offline-batch")
		})
		if err := meter.end(err); err != nil {
			return 0, err
		}
	}
	err = transact.Write(be, func(b backend.Batch) (err error) {
		if err := membership.ResetVersion(b, m.target); err != nil {
			return err
		}
		if finished, err = migration.Finish(b); err != nil {
			return err
		}
		return migration.Schema().Forget(b)
	})
	if err == nil {
		failpoint.Reach("offline-batch")
	}
	return finished, err
}
