package offline

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/disk/datadir"
	"github.com/rungkv/rung/modules/server/internal/disk/raftlog"
	"github.com/rungkv/rung/modules/server/internal/state/alarm"
	"github.com/rungkv/rung/modules/server/internal/state/backup"
	"github.com/rungkv/rung/modules/server/internal/state/machine"
	"github.com/rungkv/rung/modules/server/internal/state/move"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
	"github.com/rungkv/rung/modules/server/internal/state/replay"
)

type saveFlags struct {
	dataDir, walDir      string
	skipLog, ignoreAlarm bool
	timeout              time.Duration
}

func defineSave(flags *flag.FlagSet) action {
	var f saveFlags
	flags.StringVar(&f.dataDir, "data-dir", "", "The stopped member's data directory, `DIR`.")
	flags.StringVar(&f.walDir, "wal-dir", "", walDirUsage)
	flags.BoolVar(&f.skipLog, "skip-log", false, "Leave out a log that is damaged, and with it the newest writes.")
	flags.BoolVar(&f.ignoreAlarm, "ignore-alarm", false, "Save the data although a CORRUPT alarm says that it may be wrong.")
	flags.DurationVar(&f.timeout, "timeout", 0, "How long to wait for a directory that is in use.")
	return func(ctx context.Context, env Env, operands []string) error { return f.run(ctx, env, operands[0]) }
}

func (f saveFlags) run(ctx context.Context, env Env, path string) (err error) {
	if f.dataDir == "" {
		return usagef("--data-dir is required; to back up a running cluster, use `etcdctl snapshot save`")
	}
	if err := checkRungDecides(f.dataDir); err != nil {
		return err
	}
	dir, err := env.lockDir(ctx, f.dataDir, f.walDir, f.timeout)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, dir.Close()) }()
	if err := checkDestination(path, dir.Path(), "the data directory"); err != nil {
		return err
	}
	return env.withState(dir, func(s stopped) error {
		if f.skipLog {
			printf(env.Stderr, "Warning: the backup lacks every write after log entry %d, acknowledged or not.\n", s.applied.Index)
			return f.save(ctx, env, dir, s.view, path)
		}
		var view backend.View
		var tail replay.Tail
		err := env.withReplay(dir, raftlog.Options{ReadOnly: true}, func(log replay.Log) (err error) {
			view, tail, err = replay.InMemory(ctx, env.Release, log, s.view)
			return err
		})
		if err != nil {
			return fmt.Errorf("%w. If no other member has the data, --skip-log saves what this one had applied", err)
		}
		printf(env.Stdout, "Applied from the log: %s.\n", tail)
		return errors.Join(f.save(ctx, env, dir, view, path), view.Close())
	})
}

// checkDestination refuses a path that a backup must not replace, or that is inside the directory
// that it is made from.
func checkDestination(path, from, fromName string) error {
	if info, err := os.Stat(path); path == "" || err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%q is not a regular file; name the file to write", path)
	}
	return checkOutside(filepath.Dir(path), path, from, fromName)
}

// checkOutside refuses a path whose directory, dir, is within another.
func checkOutside(dir, path, from, fromName string) error {
	parent, err := filepath.Abs(dir)
	if err == nil {
		parent, err = filepath.EvalSymlinks(parent)
	}
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	for below := ""; parent != below; below, parent = parent, filepath.Dir(parent) {
		if isSameFile(parent, from) {
			return fmt.Errorf("%s is inside %s; write it elsewhere", path, fromName)
		}
	}
	return nil
}

func isSameFile(a, b string) bool {
	first, errFirst := os.Stat(a)
	second, errSecond := os.Stat(b)
	return errFirst == nil && errSecond == nil && os.SameFile(first, second)
}

func (f saveFlags) save(ctx context.Context, env Env, dir *datadir.Dir, view backend.Reader, path string) error {
	alarms, err := alarm.Read(view)
	if err != nil {
		return err
	}
	if alarms.Suspects(dir.Stamp().MemberID) && !f.ignoreAlarm {
		return errors.New("a CORRUPT alarm says that this member's data may be wrong. Back up another member, or if none is better, give --ignore-alarm")
	}
	if moving, err := move.Read(view); err != nil {
		return err
	} else if dir.BesideEtcd() && moving.Phase.Mirrors() {
		printf(env.Stderr, "Warning: this member stopped in the phase %s, so etcd may have later writes than the backup.\n", moving.Phase)
	}
	store, err := mvcc.ReadSummary(view)
	if err != nil {
		return err
	}
	if err := backup.WriteFile(ctx, env.Host.Files, view, path); err != nil {
		return err
	}
	printf(env.Stdout, "Saved %d keys at revision %d to %s.\n", store.Keys, store.Revision, path)
	if position, err := machine.ReadPosition(view); err != nil {
		return err
	} else if voters := position.Configuration.Voters; !slices.Equal(voters, []consensus.ID{dir.Stamp().MemberID}) {
		printf(env.Stdout, "That is all that this member has. Writes that the others took without it are only in their directories.\n")
	}
	return nil
}
