package offline

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/disk/datadir"
	"github.com/rungkv/rung/modules/server/internal/disk/raftlog"
	"github.com/rungkv/rung/modules/server/internal/disk/storage"
	"github.com/rungkv/rung/modules/server/internal/disk/undo"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/machine"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
	"github.com/rungkv/rung/modules/server/internal/state/migration"
	"github.com/rungkv/rung/modules/server/internal/state/replay"
)

const lockRetry = 50 * time.Millisecond

const walDirUsage = "The member's --wal-dir, `DIR`. Needed only if it is not where the member last had it."

func (env Env) openExisting(path, walDir string) (*datadir.Dir, error) {
	dir, err := datadir.OpenExisting(env.Host.Files, path)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(env.checkKnowsInPlace(dir), dir.FindLog(walDir)); err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	return dir, nil
}

// lockDir waits up to patience for a server that is still stopping.
func (env Env) lockDir(ctx context.Context, path, walDir string, patience time.Duration) (*datadir.Dir, error) {
	for deadline := time.Now().Add(patience); ; {
		dir, err := env.openExisting(path, walDir)
		if !errors.Is(err, datadir.ErrInUse) || !time.Now().Before(deadline) {
			return dir, err
		}
		if wake.Sleep(ctx, lockRetry) != nil {
			return nil, err
		}
	}
}

// stopped is a stopped member's state, open for reading.
type stopped struct {
	release release.Binary
	backend backend.Backend
	view    backend.View
	applied consensus.Position
	cluster *membership.State
}

// withState calls read with the state of a directory that this binary serves.
func (env Env) withState(dir *datadir.Dir, read func(stopped) error) (err error) {
	if err := dir.Check(datadir.Wants{Range: env.Release.Range()}); err != nil {
		return err
	}
	s := stopped{release: env.Release}
	if s.backend, err = env.openLive(dir, backend.Options{ReadOnly: true}); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.backend.Close()) }()
	return storage.Read(s.backend, func(view backend.View) (err error) {
		if view, err = undo.Before(view); err != nil {
			return err
		}
		s.view = view
		if s.applied, err = machine.ReadPosition(view); err != nil {
			return err
		}
		if err := migration.CheckFinished(view, dir); err != nil {
			return err
		}
		if s.cluster, err = membership.Read(view); err != nil {
			return err
		}
		return read(s)
	})
}

func (env Env) openLive(dir *datadir.Dir, opts backend.Options) (backend.Backend, error) {
	driver, err := env.Engines.Backend(dir.Stamp().Backend)
	if err != nil {
		return nil, fmt.Errorf("cannot open data directory %s: %w", dir.Path(), err)
	}
	be, err := driver.Open(dir.Live().Path(), opts)
	if err != nil {
		return nil, fmt.Errorf("cannot open data directory %s: %w", dir.Path(), err)
	}
	return be, nil
}

// fillGeneration returns a durable new generation with the rows that fill
// wrote. After an error there is none.
func fillGeneration(dir *datadir.Dir, driver backend.Driver, fill func(backend.Backend) error) (datadir.Generation, error) {
	gen, err := dir.NewGeneration()
	if err != nil {
		return gen, err
	}
	be, err := driver.Open(gen.Path(), backend.Options{})
	if err == nil {
		err = errors.Join(fill(be), be.Close())
	}
	if err != nil {
		return gen, errors.Join(err, dir.Remove(gen))
	}
	return gen, nil
}

func withLog(dir *datadir.Dir, opts raftlog.Options, use func(consensus.Log) error) error {
	opts.Files = dir.Files()
	log, err := raftlog.Open(dir.LogPath(), opts)
	if err != nil {
		return err
	}
	return errors.Join(use(log), log.Close())
}

// withReplay is withLog for package replay.
func (env Env) withReplay(dir *datadir.Dir, opts raftlog.Options, use func(replay.Log) error) error {
	module, _ := env.Engines.Module(dir.Stamp().Consensus) // a replay can do without it
	return withLog(dir, opts, func(log consensus.Log) error { return use(replay.Log{Dir: dir, Records: log, Module: module}) })
}
