package member

import (
	"context"
	"math"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/schema"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/base/pace"
	"github.com/rungkv/rung/modules/server/internal/cluster/autocompact"
	"github.com/rungkv/rung/modules/server/internal/cluster/integrity"
	"github.com/rungkv/rung/modules/server/internal/cluster/leasekeeper"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover"
	"github.com/rungkv/rung/modules/server/internal/cluster/peer"
	"github.com/rungkv/rung/modules/server/internal/cluster/peerstatus"
	"github.com/rungkv/rung/modules/server/internal/cluster/reconfig"
	"github.com/rungkv/rung/modules/server/internal/cluster/retention"
	"github.com/rungkv/rung/modules/server/internal/cluster/upgrade"
	"github.com/rungkv/rung/modules/server/internal/cluster/uploader"
	"github.com/rungkv/rung/modules/server/internal/disk/storage"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/front/past"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
	"github.com/rungkv/rung/modules/server/internal/state/migration"
)

// background is the tasks that run beside the replica, and that the front uses.
type background struct {
	agent     *upgrade.Agent
	reports   *peerstatus.Exchange
	leases    *leasekeeper.Keeper
	compactor *autocompact.Compactor
	checker   *integrity.Checker
	// mover is nil without --follow, unless etcd is replaced in place.
	mover *mover.Agent
	path  requestPath
	// backup is nil without --backup-to.
	backup *uploader.Uploader
	// copies holds what `rungctl undo` reads from the backup.
	copies *past.Copies
}

func startBackground(env *environment, r *replica) (*background, error) {
	bg := new(background)
	bg.prepareBackup(env, r)
	bg.startVersioning(env, r)
	bg.startBackup(env)
	bg.startCopies(env, r)
	bg.startHousekeeping(env, r)

	bg.leases = leasekeeper.New(leasekeeper.Config{
		ID: r.stamp.MemberID, Table: r.state.Leases, Proposer: r.proposer, Barrier: r.barrier,
		Status: r.node.Status, Transport: r.network.Transport(peer.Leases),
		Election: env.cfg.ElectionTimeout, RequestTimeout: env.requestTimeout(),
		Checkpoints: func() bool {
			return env.cfg.LeaseCheckpointInterval > 0 && r.state.Members.Enabled(release.LeaseCheckpoints)
		},
		CheckpointInterval: env.cfg.LeaseCheckpointInterval, Logger: env.logger,
	})
	env.metrics.Registerer().MustRegister(bg.leases.Collectors()...)
	followActive(env, r.state.Move, bg.leases.SetActive, bg.compactor.SetActive)
	env.run(bg.leases.Run)
	if err := bg.startMove(env, r); err != nil {
		return nil, err
	}
	env.run(func(ctx context.Context) { r.journal.Follow(ctx, &r.leadership, bg.path.catchUp) })

	reconciler := reconfig.NewReconciler(reconfig.ReconcilerConfig{
		Self: r.stamp.MemberID, Members: r.state.Members, Peers: bg.reports, Position: r.machine.Position, Logger: env.logger,
	})
	env.run(func(ctx context.Context) { reconciler.Run(ctx, r.node) })

	env.run(func(ctx context.Context) {
		r.leadership.Follow(ctx, bg.agent.OnLeader, bg.leases.OnLeader, reconciler.OnLeader, func(leader consensus.ID, term consensus.Term) {
			if leader != 0 {
				env.metrics.LeaderChanged()
				env.logger.Info("the cluster has a leader", "leader", leader.String(), "term", uint64(term))
			}
		})
	})
	return bg, nil
}

func (bg *background) startVersioning(env *environment, r *replica) {
	self := membership.Identity{
		ID: r.stamp.MemberID, Name: env.cfg.Name, ClientURLs: env.cfg.AdvertiseClientURLs.Strings(),
		Backend: r.stamp.Backend, Consensus: r.stamp.Consensus,
	}
	policy := retention.Policy{
		Log: r.log, State: r.machine, Compact: r.node.Compact,
		Every: env.cfg.SnapshotCount, Keep: env.cfg.SnapshotCatchUpEntries, Logger: env.logger,
	}
	bg.agent = upgrade.New(upgrade.Config{
		Self: self, Catalogue: env.release.Catalogue(), Members: r.state.Members, Proposer: r.proposer,
		Storage: r.dir, Migrator: migration.NewRunner(r.machine, r.dir), Sync: r.machine.Sync, StartedAt: env.host.Now().UTC(), Logger: env.logger,
		CutLog: func(ctx context.Context, through consensus.Index) error {
			// A member that got the downgrade inside a snapshot could not tell its
			// clients the results of their writes. One that stands still for a whole
			// request timeout has failed those already.
			bg.reports.AwaitAll(ctx, through, env.requestTimeout())
			return policy.CutThrough(ctx, through)
		},
	})
	bg.reports = peerstatus.New(peerstatus.Config{
		Self: self, Members: r.state.Members, Transport: r.network.Transport(peer.Reports),
		Upgrade: bg.agent.Status, Status: r.node.Status, Position: r.machine.Position, DataDir: r.dir.Path(),
		Backup: bg.backupStatus, RefusedFlag: env.refusedFlag, ProbeRefusedFlag: r.probeRefusedFlag,
		Quota: func() peerstatus.Quota {
			if env.cfg.QuotaBytes == math.MaxInt64 {
				return peerstatus.Quota{UsedBytes: r.machine.QuotaUsed()}
			}
			return peerstatus.Quota{UsedBytes: r.machine.QuotaUsed(), LimitBytes: env.cfg.QuotaBytes}
		},
		Estimate: func(ctx context.Context, from, to version.Version, next func(int) bool) (estimate schema.Estimate, err error) {
			err = storage.Read(r.machine, func(view backend.View) (err error) {
				estimate, err = migration.Estimate(ctx, r.machine.Pacer(pace.Awaited).View(view), from, to, next)
				return err
			})
			return estimate, err
		},
	})
	stop := bg.reports.Serve()
	env.onStop(func() error { stop(); return nil })
	policy.Peers = bg.reports
	env.run(policy.Run)
	env.run(func(ctx context.Context) { retention.SyncState(ctx, r.machine) })
	env.run(bg.agent.Run)
}

func (bg *background) startHousekeeping(env *environment, r *replica) {
	keys := r.state.Keys
	env.run(func(ctx context.Context) {
		hashing := func() bool { return r.state.Members.Enabled(release.CompactionHashes) }
		if err := keys.RunCompaction(ctx, r.machine.UpdateKeys, hashing); err != nil {
			env.fail(err)
		}
	})
	bg.compactor = &autocompact.Compactor{
		Period: env.cfg.AutoCompaction.Period, Revisions: env.cfg.AutoCompaction.Revisions,
		Current: keys.Revision, Compacted: keys.CompactRevision, Before: keys.RevisionBefore, Logger: env.logger,
		Limit: r.state.Holds.Limit, IsLeader: r.isLeader,
		Compact: func(ctx context.Context, revision int64) error {
			_, err := r.proposer.Propose(ctx, &recordpb.Command{Op: &recordpb.Command_Compact{Compact: &pb.CompactionRequest{Revision: revision}}})
			return err
		},
	}
	env.run(bg.compactor.Run)

	bg.checker = &integrity.Checker{
		Self: r.stamp.MemberID, State: r.state, Machine: r.machine, Transport: r.network.Transport(peer.Hashes),
		IsLeader: r.isLeader, Transfer: r.node.Transfer, Barrier: r.barrier.Wait, Propose: r.proposer.Propose, Logger: env.logger,
		Interval: env.cfg.CorruptionCheck.Interval, CompactionInterval: env.cfg.CorruptionCheck.CompactionInterval,
	}
	env.run(bg.checker.Run)
}
