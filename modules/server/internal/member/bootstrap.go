package member

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/cluster/discovery"
	"github.com/rungkv/rung/modules/server/internal/cluster/join"
	"github.com/rungkv/rung/modules/server/internal/config"
	"github.com/rungkv/rung/modules/server/internal/disk/datadir"
	"github.com/rungkv/rung/modules/server/internal/disk/storage"
	"github.com/rungkv/rung/modules/server/internal/state/machine"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
)

// bootstrap gives an empty data directory its first state.
func bootstrap(ctx context.Context, env *environment, dir *datadir.Dir) error {
	cfg := env.cfg
	if in := env.inside; in != nil {
		return foundInPlace(env, dir, in.founding.Token(), in.founding.Founders(), in.node.Self())
	}
	if err := errors.Join(cfg.CheckBootstrap(), env.badFollow, dir.CheckWALDir(cfg.WALDir)); err != nil {
		return err
	}
	if err := discover(ctx, env); err != nil {
		return err
	}
	if err := checkNoDataNearby(cfg); err != nil {
		return err
	}
	driver, err := env.engines.Backend(backend.Name(cfg.Backend))
	if err != nil {
		return err
	}
	joiner := env.joiner()
	if cfg.InitialClusterState == config.ExistingCluster {
		return joinCluster(ctx, env, dir, driver, joiner)
	}
	return foundCluster(ctx, env, dir, driver, joiner)
}

// joiner speaks to the members that the flags name.
func (e *environment) joiner() join.Joiner {
	cfg := e.cfg
	joiner := join.Joiner{
		Client:    e.peerDialer().Client(),
		Self:      cfg.AdvertisePeerURLs.Strings(),
		Peers:     cfg.AdvertisePeerURLs.Strings(), // however --initial-cluster spells them
		Binary:    e.release.Range(),
		Consensus: consensus.Name(cfg.Consensus),
		Strict:    cfg.VersionSkew == config.SkewNone,
		Logger:    e.logger,
	}
	if cfg.InitialClusterToken != config.DefaultClusterToken {
		joiner.Token = cfg.InitialClusterToken
	}
	for _, m := range cfg.InitialCluster {
		if m.Name != cfg.Name {
			joiner.Peers = append(joiner.Peers, m.PeerURLs.Strings()...)
		}
	}
	return joiner
}

// checkDefaultDir refuses a start that may have been meant for etcd's default directory.
func checkDefaultDir(cfg *config.Config) error {
	if !cfg.DefaultDataDir {
		return nil
	}
	return datadir.CheckDefault(cfg.DataDir)
}

// checkNoDataNearby refuses to found an empty cluster next to data that may have been meant.
func checkNoDataNearby(cfg *config.Config) error {
	if cfg.InitialClusterState == config.ExistingCluster {
		return nil
	}
	if err := datadir.CheckParent(cfg.DataDir); err != nil || !cfg.DefaultDataDir {
		return err
	}
	var founders []string
	for _, m := range cfg.InitialCluster {
		founders = append(founders, m.Name)
	}
	return datadir.CheckRenamed(cfg.DataDir, founders)
}

// discover fills in the initial cluster, if the settings say where to find it.
func discover(ctx context.Context, env *environment) (err error) {
	cfg, d := env.cfg, env.cfg.Discovery
	self := discovery.Member{Name: cfg.Name, PeerURLs: cfg.AdvertisePeerURLs}
	var pairs []string
	switch {
	case d.Domain != "":
		pairs, err = discovery.FromDNS(ctx, d.Domain, d.ServiceName, self)
	case d.Token != "":
		registry := discovery.Registry{Host: env.host, Client: d.Client, Token: d.Token, Logger: env.logger}
		pairs, err = registry.Meet(ctx, self, cfg.InitialClusterState == config.NewCluster)
	default:
		return nil
	}
	if err != nil {
		return err
	}
	env.logger.Info("discovered the initial cluster", "members", pairs)
	return cfg.SetDiscovered(pairs)
}

func initialFounders(cfg *config.Config) (founders []membership.Founder) {
	for _, m := range cfg.InitialCluster {
		founders = append(founders, membership.Founder{Name: m.Name, PeerURLs: m.PeerURLs.Strings()})
	}
	return founders
}

func foundCluster(ctx context.Context, env *environment, dir *datadir.Dir, driver backend.Driver, joiner join.Joiner) error {
	module, err := env.engines.Module(joiner.Consensus)
	if err != nil {
		return err
	}
	founders := initialFounders(env.cfg)
	cluster, err := membership.Founding(env.cfg.InitialClusterToken, founders)
	if err != nil {
		return fmt.Errorf("--initial-cluster: %w", err)
	}
	self, _ := cluster.Named(env.cfg.Name)
	joiner.Consensus = module.Name()
	if err := joiner.CheckFounder(ctx, cluster.ClusterID, self.ID); err != nil {
		return err
	}
	if len(founders) == 1 {
		if err := joiner.CheckLoneFounder(ctx, env.host, env.cfg.ListenPeerURLs, env.peerTLS, env.cfg.ElectionTimeout); err != nil {
			return err
		}
	}

	return writeFounding(env, dir, driver, module.Name(), env.cfg.InitialClusterToken, founders, self.ID)
}

// foundInPlace asks no peer, since the nodes have agreed on the token.
func foundInPlace(env *environment, dir *datadir.Dir, token string, founders []membership.Founder, self consensus.ID) error {
	driver, err := env.engines.Backend(backend.Name(env.cfg.Backend))
	if err != nil {
		return err
	}
	module, err := env.engines.Module(consensus.Name(env.cfg.Consensus))
	if err != nil {
		return err
	}
	return writeFounding(env, dir, driver, module.Name(), token, founders, self)
}

func writeFounding(env *environment, dir *datadir.Dir, driver backend.Driver, module consensus.Name, token string, founders []membership.Founder, self consensus.ID) error {
	generation, err := dir.NewGeneration()
	if err != nil {
		return err
	}
	state, err := driver.Open(generation.Path(), backend.Options{Logger: env.logger})
	if err != nil {
		return err
	}
	var cluster *membership.State
	err = storage.Write(state, func(b backend.Batch) (err error) {
		if cluster, err = membership.Found(b, token, founders); err != nil {
			return err
		}
		return machine.Found(b, cluster.Voters())
	})
	if err := errors.Join(err, state.Close()); err != nil {
		return err
	}
	return dir.Create(datadir.Stamp{
		Storage: env.release.Range().Oldest, Backend: driver.Name(), Consensus: module, ClusterID: cluster.ClusterID, MemberID: self,
	}, generation)
}

func joinCluster(ctx context.Context, env *environment, dir *datadir.Dir, driver backend.Driver, joiner join.Joiner) error {
	if len(env.engines.Consensus) == 1 {
		joiner.Consensus = env.engines.Consensus[0].Name()
	}
	var got *machine.Received
	admission, err := joiner.Join(ctx, func(_ join.Admission, stream io.Reader) (err error) {
		got, err = machine.Receive(stream, env.release, dir, driver, env.logger)
		return err
	})
	if err != nil {
		return err
	}
	if err := got.Backend.Close(); err != nil {
		return err
	}
	env.logger.Info("installed snapshot", "index", uint64(got.Position.Index), "storage-version", got.Version.String())
	err = dir.Create(datadir.Stamp{
		Storage: got.Version, Backend: driver.Name(), Consensus: admission.Consensus,
		ClusterID: admission.ClusterID, MemberID: admission.MemberID, Mark: admission.Mark,
	}, got.Generation)
	if err != nil {
		return err
	}
	return dir.SaveHistory(admission.History)
}
