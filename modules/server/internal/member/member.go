package member

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/auth"
	"github.com/rungkv/rung/modules/server/internal/config"
	"github.com/rungkv/rung/modules/server/internal/datadir"
	"github.com/rungkv/rung/modules/server/internal/logging"
	"github.com/rungkv/rung/modules/server/internal/membership"
	"github.com/rungkv/rung/modules/server/internal/metrics"
	"github.com/rungkv/rung/modules/server/internal/peer"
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

func newEnvironment(cfg *config.Config, engines Engines, log *logging.Log) (*environment, error) {
	env := &environment{cfg: cfg, engines: engines, log: log, logger: log.Logger()}
	_, noBackend := engines.Backend(backend.Name(cfg.Backend))
	_, noModule := engines.Module(consensus.Name(cfg.Consensus))
	var badTLS, badTokens error
	env.clientTLS, env.peerTLS, badTLS = cfg.LoadTLS(env.logger)
	env.tokens, badTokens = auth.ParseTokens(cfg.AuthToken, cfg.AuthTokenTTL)
	env.metrics = metrics.New(metrics.Options{
		ServerVersion:   release.Reported().String(),
		Extensive:       cfg.ExtensiveMetrics,
		DebuggingDBSize: release.Has(release.DebuggingDBSizeMetric),
	})
	return env, errors.Join(noBackend, noModule, badTLS, badTokens)
}

// serve returns once running ends. The member has failed if alive has too.
func serve(running, alive context.Context, env *environment, ready func()) error {
	env.logger.Info("starting", "name", env.cfg.Name, "version", release.Reported().String(), "commit", release.Commit(), "data-dir", env.cfg.DataDir)
	r, err := startReplica(running, env)
	if err != nil {
		return err
	}
	d, err := startDuties(running, env, r)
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

// catchUp waits until the member has applied what was committed before it
// started, and has seen through a raise that its return allows. The wait is
// bounded, so that a member without a quorum can still be inspected.
func catchUp(ctx context.Context, env *environment, r *replica, d *duties) error {
	patience := time.NewTicker(env.requestTimeout())
	defer patience.Stop()
	for announced := false; !announced; {
		select {
		case <-d.agent.Announced():
			announced = true
		case <-patience.C:
			if !r.hasLeader() {
				env.logger.Warn("there is no leader; admitting clients all the same")
				return nil
			}
			env.logger.Info("still catching up; clients are not admitted yet", "applied-index", uint64(r.machine.Position().Index))
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	awaitVersion(ctx, env, r)
	if env.cfg.CorruptionCheck.Initial {
		return d.checker.CheckSelf(ctx)
	}
	return nil
}

// awaitVersion spares the first clients of a new cluster the moment that it
// spends at its oldest release. A member that is slow to start is not awaited.
func awaitVersion(ctx context.Context, env *environment, r *replica) {
	for timeout := time.After(env.cfg.ElectionTimeout / 2); ; {
		cluster, changed := r.state.Members.Watch()
		founding := slices.ContainsFunc(cluster.Members, func(m membership.Member) bool { return !m.Started && m.Name != "" })
		if !founding && !cluster.Version.Cluster.IsZero() && !cluster.Version.Raise.Open() {
			return
		}
		select {
		case <-changed:
		case <-timeout:
			return
		case <-ctx.Done():
			return
		}
	}
}
