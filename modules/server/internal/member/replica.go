package member

import (
	"context"
	"sync"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/host"
	"github.com/rungkv/rung/modules/server/internal/cluster/history"
	"github.com/rungkv/rung/modules/server/internal/cluster/journal"
	"github.com/rungkv/rung/modules/server/internal/cluster/peer"
	"github.com/rungkv/rung/modules/server/internal/cluster/proposer"
	"github.com/rungkv/rung/modules/server/internal/disk/datadir"
	"github.com/rungkv/rung/modules/server/internal/disk/raftlog"
	"github.com/rungkv/rung/modules/server/internal/disk/scratch"
	"github.com/rungkv/rung/modules/server/internal/front/api"
	"github.com/rungkv/rung/modules/server/internal/front/authservice"
	"github.com/rungkv/rung/modules/server/internal/front/clientport"
	"github.com/rungkv/rung/modules/server/internal/front/watch"
	"github.com/rungkv/rung/modules/server/internal/state/machine"
)

// replica is a member's copy of the state, and what keeps it current.
type replica struct {
	host    host.Host
	dir     *datadir.Dir
	stamp   datadir.Stamp
	state   machine.Parts
	machine *machine.Machine
	watches *watch.Service
	headers api.Headers
	log     *raftlog.Log
	history *history.Checker
	journal *journal.Journal
	scratch scratch.Backends
	putBack putBack
	network *peer.Network
	// leaving orders the calls of [replica.leave].
	leaving sync.Mutex

	node       consensus.Node
	leadership proposer.Leadership
	proposer   *proposer.Proposer
	barrier    *proposer.Barrier
	guard      *authservice.Guard
}

func startReplica(ctx context.Context, env *environment) (*replica, error) {
	r := &replica{host: env.host}
	for _, step := range []func(context.Context, *environment) error{r.openDir, r.openState, r.loadHistory, r.noticeCopy, r.connect, r.prepareProposing, r.startWatches, r.startNode, r.watchFounding} {
		if err := step(ctx, env); err != nil {
			return nil, err
		}
	}
	return r, nil
}

func (r *replica) prepareProposing(_ context.Context, env *environment) error {
	self := r.stamp.MemberID
	boot, err := r.dir.NextBoot(r.machine.LastBoot(self))
	if err != nil {
		return err
	}
	r.proposer = proposer.New(proposer.Config{
		Self: self, Boot: boot, Leadership: &r.leadership, Transport: r.network.Transport(peer.Proposals),
		ClusterVersion: r.state.Members.ClusterVersion, AskForJump: r.askForJump,
		Inquire: env.cfg.ElectionTimeout, Timeout: env.requestTimeout(),
		CatchUp:       func(ctx context.Context) error { return r.barrier.Wait(ctx) },
		ApplyProgress: r.machine.RowsWritten, OnGivenUp: env.metrics.ProposalFailed,
	})
	env.metrics.Registerer().MustRegister(r.proposer.Collectors()...)
	r.machine.Answer(machine.Local{Member: self, Boot: boot, Resolve: r.proposer.Resolve, StateReplaced: r.proposer.StateReplaced})
	r.barrier = proposer.NewBarrier(proposer.BarrierConfig{
		Self: self, Leadership: &r.leadership, Transport: r.network.Transport(peer.Reads),
		Applied: r.machine.WaitApplied, Attempt: env.cfg.ElectionTimeout, Timeout: env.requestTimeout(),
	})
	r.guard = authservice.NewGuard(authservice.GuardConfig{
		Store: r.state.Auth, Proposer: r.proposer, Barrier: r.barrier,
		Tokens: env.tokens, ClientCertAuth: env.cfg.ClientTLS.ClientCertAuth, Host: env.host, Logger: env.logger,
	})
	return nil
}

// startWatches comes before the node, so that it sees every write.
func (r *replica) startWatches(_ context.Context, env *environment) error {
	r.headers = api.Headers{
		Cluster: r.stamp.ClusterID, Member: r.stamp.MemberID, Revision: r.state.Keys.Revision,
		Term: func() consensus.Term { return r.node.Status().Term },
	}
	r.watches = watch.New(watch.Config{
		Store: r.state.Keys, Permit: r.guard.CheckWatch, Auth: r.state.Auth, Header: r.headers.At,
		ProgressInterval: env.cfg.WatchProgressNotifyInterval, FragmentBytes: env.transport().MaxMessageBytes(),
		Disconnect: clientport.Disconnect, CatchUp: r.barrier.Wait,
	})
	env.onStop(func() error { r.watches.Close(); return nil })
	return nil
}

func (r *replica) startNode(_ context.Context, env *environment) error {
	module, err := env.engines.Module(r.stamp.Consensus)
	if err != nil {
		return err
	}
	r.node, err = module.Start(consensus.Config{
		ID:        r.stamp.MemberID,
		Log:       r.log,
		Transport: r.network.Transport(peer.Raft),
		Machine:   r.machine,
		Heartbeat: env.cfg.HeartbeatInterval,
		Election:  env.cfg.ElectionTimeout,
		OnLeader:  r.leadership.OnLeader,
		OnFailure: r.onNodeFailure(env),
		Logger:    env.logger,
	})
	if err != nil {
		return err
	}
	env.onStop(func() error {
		r.machine.Interrupt()
		return r.node.Stop()
	})
	env.run(func(ctx context.Context) { r.proposer.Run(ctx, r.node) })
	env.run(func(ctx context.Context) { r.barrier.Run(ctx, r.node) })
	env.run(r.guard.Run)
	return nil
}

func (r *replica) isLeader() bool  { return r.node.Status().Leader == r.stamp.MemberID }
func (r *replica) hasLeader() bool { return r.node.Status().Leader != 0 }

func (r *replica) isLearner() bool {
	self, _ := r.state.Members.Current().Member(r.stamp.MemberID)
	return self.Learner
}
