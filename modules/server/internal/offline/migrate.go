package offline

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"time"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/schema"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/base/failpoint"
	"github.com/rungkv/rung/modules/server/internal/disk/datadir"
	"github.com/rungkv/rung/modules/server/internal/disk/raftlog"
	"github.com/rungkv/rung/modules/server/internal/disk/storage"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
	"github.com/rungkv/rung/modules/server/internal/state/migration"
	"github.com/rungkv/rung/modules/server/internal/state/replay"
)

var batchLimit = schema.Volume{Rows: 8192, Bytes: 4 << 20}

type migrateFlags struct {
	dataDir, walDir, target, backend string
	dryRun, mark, force              bool
	timeout                          time.Duration
}

func defineMigrate(flags *flag.FlagSet) action {
	var f migrateFlags
	flags.StringVar(&f.dataDir, "data-dir", "", "The stopped member's data directory, `DIR`.")
	flags.StringVar(&f.walDir, "wal-dir", "", walDirUsage)
	flags.StringVar(&f.target, "target-version", "", "The release to migrate to: `X.Y` for the newest of a series, or X.Y.Z. Stop every member first, and give each the same target.")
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
		if target, err = env.Release.Catalogue().Resolve(f.target); errors.Is(err, version.ErrFormat) {
			return usagef("--target-version %w", err)
		} else if err != nil {
			return fmt.Errorf("%w. Use a binary that serves both the directory's release and the target", err)
		}
	}
	dir, err := env.lockDir(ctx, f.dataDir, f.walDir, f.timeout)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, dir.Close()) }()
	if err := checkNotReplacing(dir); err != nil {
		return err
	}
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

func (f migrateFlags) migrate(ctx context.Context, env Env, dir *datadir.Dir, target version.Version) error {
	var m *plan
	err := env.withState(dir, func(s stopped) (err error) {
		_, unfinished := dir.Migrating()
		if m, err = planMigration(ctx, env, dir, s, target); err != nil {
			return err
		}
		switch {
		case m.cluster == target && m.storage == target && !unfinished && !f.mark:
			m = nil
			printf(env.Stdout, "%s is already at storage version %s, and is %s. Nothing was changed.\n", dir.Path(), target, dir.Stamp().Mark.Describe())
			if first, err := version.Parse(f.target); err == nil && f.target == first.Series() && first != target {
				printf(env.Stdout, "%s means %s. To go down to %s, give all three numbers.\n", f.target, target, first)
			}
			printf(env.Stdout, "If other members are migrated and this one's mark differs from theirs, repeat the command with --mark.\n")
		case m.conflict != nil:
			return fmt.Errorf("%w. Nothing was changed. Start the cluster on its present release, let it settle, stop it and try again; "+
				"if it will not start, run `rung snapshot save --data-dir %s FILE` and restore that backup with the target's binary", m.conflict, dir.Path())
		case f.dryRun:
			return m.report(ctx, env)
		}
		return nil
	})
	if err != nil || m == nil || f.dryRun {
		return err
	}
	if err := m.carryOut(ctx, env, dir); err != nil {
		return errors.Join(err, dir.CheckSettled())
	}
	printf(env.Stdout, "%s\n", m.describeLog())
	printf(env.Stdout, "Migrated %s to storage version %s. Migrate every other member to the same version before starting any.\n", dir.Path(), target)
	return nil
}

func (m *plan) describeLog() string {
	return fmt.Sprintf("The log is cut through entry %d; committed entries applied: %d; unapplied entries kept: %d.",
		m.tail.Committed, m.tail.Committed-m.tail.Applied, m.tail.Last-m.tail.Committed)
}

func (m *plan) report(ctx context.Context, env Env) error {
	lines := []string{"RELEASE\tACTION\tDATA\tROWS\tSIZE\tSIZE AFTER"}
	var disk int64
	for _, steps := range m.plans {
		estimate, err := steps.Estimate(ctx, m.rows)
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
	printf(env.Stdout, "Free disk needed: about %s.\n%s\nDry run: nothing was changed.\n", size(disk), m.describeLog())
	return nil
}

// carryOut migrates the directory, in steps that are all idempotent. It bars servers from
// the directory before the first step that a running member would not have taken.
func (m *plan) carryOut(ctx context.Context, env Env, dir *datadir.Dir) error {
	if err := dir.Tidy(); err != nil {
		return err
	}
	if err := m.applyCommitted(ctx, env, dir); err != nil {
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
	if err := withLog(dir, raftlog.Options{}, func(log consensus.Log) error { return log.Compact(m.tail.Committed) }); err != nil {
		return err
	}
	if err := dir.FinishMigration(m.lastTerm); err != nil {
		return err
	}
	failpoint.Reach("offline-marked")
	return nil
}

func (m *plan) applyCommitted(ctx context.Context, env Env, dir *datadir.Dir) error {
	driver, err := env.Engines.Backend(dir.Stamp().Backend)
	if err != nil {
		return err
	}
	return env.withReplay(dir, raftlog.Options{}, func(log replay.Log) error {
		return replay.Committed(ctx, env.Release, log, driver, m.tail.Committed, env.Host.Now().UnixMicro())
	})
}

// rewrite returns the backend's count of migrations, with this one.
func (m *plan) rewrite(ctx context.Context, env Env, be backend.Backend) (finished uint64, err error) {
	for _, steps := range m.plans {
		run := schema.Run{Plan: steps, Attempt: uint64(m.tail.Committed), Limit: batchLimit}
		var survey schema.Progress
		err := storage.Read(be, func(view backend.View) (err error) {
			_, survey, err = run.Survey(ctx, view)
			return err
		})
		if err != nil {
			return 0, err
		}
		meter := newMeter(env.Stderr, fmt.Sprintf("Migrating rows from %s to %s", steps.From, steps.To))
		err = run.Finish(ctx, be, func(p schema.Progress) {
			meter.advance(p.Scanned, survey.Total)
			failpoint.Reach("offline-batch")
		})
		if err := meter.end(err); err != nil {
			return 0, err
		}
	}
	err = storage.Write(be, func(b backend.Batch) (err error) {
		if err := membership.ResetVersion(b, m.target, m.round); err != nil {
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
