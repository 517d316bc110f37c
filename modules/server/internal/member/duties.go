package member

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/schema"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/cluster/autocompact"
	"github.com/rungkv/rung/modules/server/internal/cluster/integrity"
	"github.com/rungkv/rung/modules/server/internal/cluster/peer"
	"github.com/rungkv/rung/modules/server/internal/cluster/retention"
	"github.com/rungkv/rung/modules/server/internal/cluster/upgrade"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/report"
	"github.com/rungkv/rung/modules/server/internal/roster"
	"github.com/rungkv/rung/modules/server/internal/state/lease"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
	"github.com/rungkv/rung/modules/server/internal/state/migration"
	"github.com/rungkv/rung/modules/server/internal/transact"
)

// duties is the background work that other layers also talk to.
type duties struct {
	agent   *upgrade.Agent
	reports *report.Exchange
	leases  *lease.Keeper
	checker *integrity.Checker
}

func startDuties(env *environment, r *replica) (*duties, error) {
	d := new(duties)
	d.startVersioning(env, r)
	d.startHousekeeping(env, r)

	d.leases = lease.NewKeeper(lease.KeeperConfig{
		ID: r.stamp.MemberID, Table: r.state.Leases, Proposer: r.proposer, Barrier: r.barrier,
		Status: r.node.Status, Transport: r.network.Transport(peer.Leases),
		Election: env.cfg.ElectionTimeout, RequestTimeout: env.requestTimeout(),
		Checkpoints: func() bool {
			return env.cfg.LeaseCheckpointInterval > 0 && r.state.Members.Enabled(release.LeaseCheckpoints)
		},
		CheckpointInterval: env.cfg.LeaseCheckpointInterval, Logger: env.logger,
	})
	env.run(d.leases.Run)

	reconciler := roster.NewReconciler(roster.ReconcilerConfig{
		Self: r.stamp.MemberID, Members: r.state.Members, Peers: d.reports, Position: r.machine.Position, Logger: env.logger,
	})
	env.run(func(ctx context.Context) { reconciler.Run(ctx, r.node) })

	env.run(func(ctx context.Context) {
		r.leadership.Follow(ctx, d.agent.OnLeader, d.leases.OnLeader, reconciler.OnLeader, func(leader consensus.ID, term consensus.Term) {
			if leader != 0 {
				env.metrics.LeaderChanged()
				env.logger.Info("the cluster has a leader", "leader", leader.String(), "term", uint64(term))
			}
		})
	})
	return d, servePeers(env, r)
}

func (d *duties) startVersioning(env *environment, r *replica) {
	self := membership.Identity{
		ID: r.stamp.MemberID, Name: env.cfg.Name, ClientURLs: env.cfg.AdvertiseClientURLs.Strings(),
		Backend: r.stamp.Backend, Consensus: r.stamp.Consensus,
	}
	policy := retention.Policy{
		Log: r.log, State: r.machine, Compact: r.node.Compact,
		Every: env.cfg.SnapshotCount, Keep: env.cfg.SnapshotCatchUpEntries, Logger: env.logger,
	}
	d.agent = upgrade.New(upgrade.Config{
		Self: self, Catalogue: release.Catalogue(), Members: r.state.Members, Proposer: r.proposer,
		Storage: r.dir, Migrator: migration.NewRunner(r.machine, r.dir), Sync: r.machine.Sync, Logger: env.logger,
		CutLog: func(ctx context.Context, through consensus.Index) error {
			// A moment's patience spares a slightly slower member a snapshot.
			waiting, cancel := context.WithTimeout(ctx, env.cfg.ElectionTimeout)
			defer cancel()
			d.reports.AwaitAll(waiting, through)
			return policy.CutThrough(ctx, through)
		},
	})
	d.reports = report.New(report.Config{
		Self: self, Members: r.state.Members, Transport: r.network.Transport(peer.Reports),
		Standing: d.agent.Standing, Status: r.node.Status, Position: r.machine.Position, DataDir: r.dir.Path(),
		Estimate: func(ctx context.Context, from, to version.Version) (estimate schema.Estimate, err error) {
			err = transact.Read(r.machine, func(view backend.View) (err error) {
				estimate, err = migration.Estimate(ctx, view, from, to)
				return err
			})
			return estimate, err
		},
	})
	stop := d.reports.Serve()
	env.onStop(func() error { stop(); return nil })
	env.run(policy.Run)
	env.run(d.agent.Run)
}

func (d *duties) startHousekeeping(env *environment, r *replica) {
	keys := r.state.Keys
	env.run(func(ctx context.Context) {
		hashing := func() bool { return r.state.Members.Enabled(release.CompactionHashes) }
		if err := keys.RunCompaction(ctx, r.machine.UpdateKeys, hashing); err != nil {
			env.fail(err)
		}
	})
	env.run(autocompact.Compactor{
		Period: env.cfg.AutoCompaction.Period, Revisions: env.cfg.AutoCompaction.Revisions,
		Current: keys.Revision, Compacted: keys.CompactRevision, IsLeader: r.isLeader, Logger: env.logger,
		Compact: func(ctx context.Context, revision int64) error {
			_, err := r.proposer.Propose(ctx, &recordpb.Command{Op: &recordpb.Command_Compact{Compact: &pb.CompactionRequest{Revision: revision}}})
			return err
		},
	}.Run)

	d.checker = &integrity.Checker{
		Self: r.stamp.MemberID, State: r.state, Transport: r.network.Transport(peer.Hashes),
		IsLeader: r.isLeader, Barrier: r.barrier.Wait, Propose: r.proposer.Propose, Logger: env.logger,
		Interval: env.cfg.CorruptionCheck.Interval, CompactionInterval: env.cfg.CorruptionCheck.CompactionInterval,
	}
	env.run(d.checker.Run)
}
