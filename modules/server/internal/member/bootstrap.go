package member

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/cluster/join"
	"github.com/rungkv/rung/modules/server/internal/config"
	"github.com/rungkv/rung/modules/server/internal/disk/datadir"
	"github.com/rungkv/rung/modules/server/internal/peerport"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/machine"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
	"github.com/rungkv/rung/modules/server/internal/transact"
)

// bootstrap gives an empty data directory its first state.
func bootstrap(ctx context.Context, env *environment, dir *datadir.Dir) error {
	cfg := env.cfg
	if err := cfg.CheckBootstrap(); err != nil {
		return err
	}
	driver, err := env.engines.Backend(backend.Name(cfg.Backend))
	if err != nil {
		return err
	}
	joiner := join.Joiner{
		Client:    peerport.Dialer{TLS: env.peerTLS}.Client(),
		Self:      cfg.AdvertisePeerURLs.Strings(),
		Binary:    release.Catalogue().Range(),
		Consensus: consensus.Name(cfg.Consensus),
		Strict:    cfg.VersionSkew == config.SkewNone,
		Logger:    env.logger,
	}
	for _, m := range cfg.InitialCluster {
		joiner.Peers = append(joiner.Peers, m.PeerURLs.Strings()...)
	}
	if cfg.InitialClusterState == config.ExistingCluster {
		return joinCluster(ctx, env, dir, driver, joiner)
	}
	return foundCluster(ctx, env, dir, driver, joiner)
}

func foundCluster(ctx context.Context, env *environment, dir *datadir.Dir, driver backend.Driver, joiner join.Joiner) error {
	module, err := env.engines.Module(joiner.Consensus)
	if err != nil {
		return err
	}
	var founders []membership.Founder
	for _, m := range env.cfg.InitialCluster {
		founders = append(founders, membership.Founder{Name: m.Name, PeerURLs: m.PeerURLs.Strings()})
	}
	cluster, err := membership.Founding(env.cfg.InitialClusterToken, founders)
	if err != nil {
		return fmt.Errorf("--initial-cluster: %w", err)
	}
	self, _ := cluster.Named(env.cfg.Name)
	joiner.Consensus = module.Name()
	if err := joiner.CheckFounder(ctx, cluster.ClusterID, self.ID); err != nil {
		return err
	}

	generation, err := dir.NewGeneration()
	if err != nil {
		return err
	}
	state, err := driver.Open(generation.Path(), backend.Options{Logger: env.logger})
	if err != nil {
		return err
	}
	err = transact.Write(state, func(b backend.Batch) error {
		if _, err := membership.Found(b, env.cfg.InitialClusterToken, founders); err != nil {
			return err
		}
		return machine.Found(b, cluster.Voters())
	})
	if err := errors.Join(err, state.Close()); err != nil {
		return err
	}
	return dir.Create(datadir.Stamp{
		Storage: joiner.Binary.Oldest, Backend: driver.Name(), Consensus: module.Name(),
		ClusterID: cluster.ClusterID, MemberID: self.ID,
	}, generation)
}

func joinCluster(ctx context.Context, env *environment, dir *datadir.Dir, driver backend.Driver, joiner join.Joiner) error {
	if len(env.engines.Consensus) == 1 {
		joiner.Consensus = env.engines.Consensus[0].Name()
	}
	var got *machine.Received
	admission, err := joiner.Join(ctx, func(_ join.Admission, stream io.Reader) (err error) {
		got, err = machine.Receive(stream, dir, driver, env.logger)
		return err
	})
	if err != nil {
		return err
	}
	if err := got.Backend.Close(); err != nil {
		return err
	}
	env.logger.Info("installed snapshot", "index", uint64(got.Position.Index), "storage-version", got.Version.String())
	return dir.Create(datadir.Stamp{
		Storage: got.Version, Backend: driver.Name(), Consensus: admission.Consensus,
		ClusterID: admission.ClusterID, MemberID: admission.MemberID, Mark: admission.Mark,
	}, got.Generation)
}
