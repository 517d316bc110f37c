package member

import (
	"context"
	"fmt"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/cluster/peer"
	"github.com/rungkv/rung/modules/server/internal/disk/datadir"
	"github.com/rungkv/rung/modules/server/internal/disk/raftlog"
	"github.com/rungkv/rung/modules/server/internal/failstop"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/machine"
	"github.com/rungkv/rung/modules/server/internal/state/migration"
	"github.com/rungkv/rung/modules/server/internal/transact"
)

func (r *replica) openDir(ctx context.Context, env *environment) (err error) {
	r.dir, err = datadir.Open(env.cfg.DataDir, datadir.Wants{
		Range:     release.Catalogue().Range(),
		Backend:   backend.Name(env.cfg.Backend),
		Consensus: consensus.Name(env.cfg.Consensus),
	})
	if err != nil {
		return err
	}
	env.onStop(r.dir.Close)
	if r.dir.Empty() {
		if err := bootstrap(ctx, env, r.dir); err != nil {
			return err
		}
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
	if r.log, err = raftlog.Open(r.dir.LogPath(), raftlog.Options{OnSync: env.metrics.ObserveLogSync}); err != nil {
		return err
	}
	env.onStop(r.log.Close)

	r.state = machine.NewParts(r.dir)
	r.machine, err = machine.Open(machine.Config{
		Dir: r.dir, Driver: failstop.Driver(driver, env.fail), Parts: r.state,
		OnFailure: env.fail, OnCommit: env.metrics.ObserveBackendCommit, Logger: env.logger,
	})
	if err != nil {
		return err
	}
	env.onStop(r.machine.Close)
	if r.departed(r.stamp.MemberID) {
		return fmt.Errorf("%w; to bring it back, add it again with an empty data directory", peer.ErrRemoved)
	}
	return r.alignLog()
}

// alignLog refuses a directory that has lost a part of its log or of its state.
func (r *replica) alignLog() error {
	if _, err := r.dir.CheckLog(r.log, r.machine.Position()); err != nil {
		return err
	}
	if err := transact.Read(r.machine, func(view backend.View) error { return migration.CheckFinished(view, r.dir) }); err != nil {
		return err
	}
	return consensus.Align(r.log, r.machine.Position())
}
