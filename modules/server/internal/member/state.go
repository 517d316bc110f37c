package member

import (
	"context"
	"fmt"
	"time"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/cluster/journal"
	"github.com/rungkv/rung/modules/server/internal/cluster/peer"
	"github.com/rungkv/rung/modules/server/internal/disk/datadir"
	"github.com/rungkv/rung/modules/server/internal/disk/raftlog"
	"github.com/rungkv/rung/modules/server/internal/disk/scratch"
	"github.com/rungkv/rung/modules/server/internal/disk/storage"
	"github.com/rungkv/rung/modules/server/internal/state/machine"
	"github.com/rungkv/rung/modules/server/internal/state/migration"
)

// closeGrace is how long a stop waits for the last reader of the state.
const closeGrace = 10 * time.Second

func (env *environment) wants() datadir.Wants {
	return datadir.Wants{
		Range:      env.release.Range(),
		Backend:    backend.Name(env.cfg.Backend),
		Consensus:  consensus.Name(env.cfg.Consensus),
		WALDir:     env.cfg.WALDir,
		Files:      env.host.Files,
		BesideEtcd: env.inside != nil,
	}
}

func (r *replica) openDir(ctx context.Context, env *environment) (err error) {
	if err := checkDefaultDir(env.cfg); err != nil {
		return err
	}
	if err := convertRestored(ctx, env); err != nil {
		return err
	}
	r.dir, err = datadir.Open(env.cfg.DataDir, env.wants())
	if err != nil {
		return err
	}
	env.onStop(r.dir.Close)
	if err := forceOnce(ctx, env, r.dir); err != nil {
		return err
	}
	if r.dir.Empty() {
		if err := bootstrap(ctx, env, r.dir); err != nil {
			return err
		}
	}
	if moved, err := r.dir.MoveLog(env.cfg.WALDir); err != nil {
		return err
	} else if moved {
		env.logger.Info("moved the Raft log", "wal-dir", env.cfg.WALDir)
	}
	if env.cfg.DefaultDataDir {
		r.dir.KeepEtcdOutOfDefault()
	}
	r.stamp = r.dir.Stamp()
	return nil
}

func (r *replica) openState(_ context.Context, env *environment) error {
	driver, err := env.engines.Backend(r.stamp.Backend)
	if err == nil {
		_, err = env.engines.Module(r.stamp.Consensus)
	}
	if err != nil {
		return fmt.Errorf("cannot open %s: %w", r.dir.Path(), err)
	}
	if r.log, err = raftlog.Open(r.dir.LogPath(), raftlog.Options{OnSync: env.metrics.ObserveLogSync, Files: r.dir.Files(), Copies: r.dir.Copies()}); err != nil {
		return err
	}
	env.onStop(r.log.Close)

	r.journal, r.scratch = journal.New(env.host, !env.cfg.Backup.To.IsZero()), scratch.Backends{Driver: driver, Dir: r.dir.ScratchPath()}
	r.state = machine.NewParts(env.release, r.dir)
	r.machine, err = machine.Open(machine.Config{
		Release: env.release, Dir: r.dir, Driver: storage.FailStop(r.dir.Copies().Driver(driver), env.fail), Parts: r.state,
		OnFailure: env.fail, Observer: newApplyTimer(env), Journal: r.journal, Logger: env.logger,
	})
	if err != nil {
		return err
	}
	env.onStop(func() error {
		ctx, cancel := context.WithTimeout(context.Background(), closeGrace)
		defer cancel()
		return r.machine.Close(ctx)
	})
	if err := r.checkForceFinished(); err != nil {
		return err
	}
	if r.departed(r.stamp.MemberID) {
		if !r.dir.Leaving() {
			return fmt.Errorf("%w; to bring it back, add it again with an empty data directory", peer.ErrRemoved)
		}
		env.logger.Warn("this member is removed, and stops once the only other voter confirms that; if that voter is gone for good, stop this member")
	}
	return r.alignLog()
}

// alignLog refuses a directory that has lost a part of its log or of its state.
func (r *replica) alignLog() error {
	if _, err := r.dir.CheckLog(r.log, r.machine.Position()); err != nil {
		return err
	}
	if err := storage.Read(r.machine, func(view backend.View) error { return migration.CheckFinished(view, r.dir) }); err != nil {
		return err
	}
	return consensus.Align(r.log, r.machine.Position())
}
