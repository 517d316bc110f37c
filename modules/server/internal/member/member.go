package member

import (
	"context"
	"errors"

	"github.com/rungkv/rung/modules/server/internal/base/logging"
	"github.com/rungkv/rung/modules/server/internal/cluster/peer"
	"github.com/rungkv/rung/modules/server/internal/config"
	"github.com/rungkv/rung/modules/server/internal/disk/datadir"
	"github.com/rungkv/rung/modules/server/internal/release"
)

// Run is a member's whole life. It calls ready once clients are admitted. When
// ctx ends it stops without failing a request, and returns nil.
func Run(ctx context.Context, cfg *config.Config, engines Engines, log *logging.Log, ready func()) error {
	env, err := newEnvironment(cfg, engines, log)
	if err != nil {
		return err
	}
	alive, fail := context.WithCancelCause(context.Background())
	env.fail = fail
	defer fail(nil)
	running, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(alive, cancel)()

	err = serve(running, alive, env, ready)
	if running.Err() != nil {
		err = context.Cause(alive)
	}
	if errors.Is(err, peer.ErrRemoved) {
		env.logger.Warn("this member has been removed from the cluster, and stops; its data directory can be deleted")
		err = nil
	}
	return errors.Join(err, env.stop())
}

// Check does all of Run's checks that change nothing and need no other member.
func Check(cfg *config.Config, engines Engines, log *logging.Log) error {
	if _, err := newEnvironment(cfg, engines, log); err != nil {
		return err
	}
	if _, err := datadir.ReadStamp(cfg.DataDir); !errors.Is(err, datadir.ErrNoData) {
		return err
	}
	return cfg.CheckBootstrap()
}

// serve returns once running ends. The member has failed if alive has too.
func serve(running, alive context.Context, env *environment, ready func()) error {
	env.logger.Info("starting", "name", env.cfg.Name, "version", release.Reported().String(), "commit", release.Commit(), "data-dir", env.cfg.DataDir)
	r, err := startReplica(running, env)
	if err != nil {
		return err
	}
	d, err := startDuties(env, r)
	if err != nil {
		return err
	}
	f, err := startFront(env, r, d)
	if err != nil {
		return err
	}

	if err = catchUp(running, env, r, d); err == nil {
		f.admit()
		env.logger.Info("ready to serve client requests", "member", r.stamp.MemberID.String(),
			"backend", string(r.stamp.Backend), "consensus", string(r.stamp.Consensus), "urls", env.cfg.ListenClientURLs.Strings())
		ready()
		<-running.Done()
	}

	env.logger.Info("stopping")
	if failure := context.Cause(alive); err != nil || failure != nil && !errors.Is(failure, peer.ErrRemoved) {
		f.close(0)
		return err
	}
	d.resign(env, r)
	f.close(env.requestTimeout())
	d.resign(env, r) // it may have been elected again meanwhile
	return nil
}
