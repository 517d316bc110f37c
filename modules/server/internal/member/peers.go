package member

import (
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/cluster/join"
	"github.com/rungkv/rung/modules/server/internal/cluster/peer"
	"github.com/rungkv/rung/modules/server/internal/config"
)

func (r *replica) connect(_ context.Context, env *environment) error {
	r.network = peer.New(peer.Config{
		Self: peer.Hello{
			Cluster:   r.stamp.ClusterID,
			Member:    r.stamp.MemberID,
			URLs:      env.cfg.AdvertisePeerURLs.Strings(),
			Consensus: r.stamp.Consensus,
			Range:     env.release.Range(),
			Strict:    env.cfg.VersionSkew == config.SkewNone,
			Mark:      string(r.stamp.Mark),
		},
		History:     r.history,
		Dial:        env.peerDialer().Dial,
		Removed:     r.departed,
		OnRemoved:   func() { r.leave(env) },
		OnRoundTrip: func(to consensus.ID, took time.Duration) { env.metrics.ObservePeerRoundTrip(to.String(), took) },
		OnDropped:   func(to consensus.ID) { env.metrics.PeerSendFailed(to.String()) },
		Traffic:     func(with consensus.ID) (sent, received peer.Counter) { return env.metrics.PeerTraffic(with.String()) },
		Logger:      env.logger,
	})
	env.onStop(func() error { r.network.Close(); return nil })
	env.run(func(ctx context.Context) { r.history.Run(ctx, r.network.Transport(peer.Histories), r.others) })
	return nil
}

// servePeers listens before it dials, since a member that is dialled connects
// back at once.
func servePeers(env *environment, r *replica) error {
	if why := env.cfg.PeerPortClosed; why != nil {
		if len(r.state.Members.Current().Members) > 1 {
			return why
		}
		return nil
	}
	port, err := peer.Listen(env.host, env.cfg.ListenPeerURLs, env.peerTLS)
	if err != nil {
		return err
	}
	port.Serve(peerRoutes(env, r), env.logger)
	env.onStop(port.Close)
	env.run(func(ctx context.Context) { r.followMembers(ctx, env) })
	return nil
}

func peerRoutes(env *environment, r *replica) http.Handler {
	routes := http.NewServeMux()
	routes.Handle(peer.Route, r.network)
	routes.Handle(peer.MembersRoute, peer.MembersHandler(r.state.Members.Current))
	routes.Handle("/version", versionHandler(env, r))
	routes.Handle(join.Prefix, join.NewHandler(join.HandlerConfig{
		Binary: env.release.Range(), Consensus: r.stamp.Consensus, Mark: r.stamp.Mark, History: r.history.Known,
		Strict: env.cfg.VersionSkew == config.SkewNone, Token: env.cfg.InitialClusterToken,
		Members: r.state.Members, Proposer: r.proposer, Status: r.node.Status,
		Barrier: r.barrier.Wait, Snapshot: r.machine.Snapshot, Logger: env.logger,
	}))
	return guardPeerRoutes(env, r.state.Members.Current, routes)
}

// followMembers keeps the links in step with the members until ctx ends.
func (r *replica) followMembers(ctx context.Context, env *environment) {
	for {
		cluster, changed := r.state.Members.Watch()
		r.network.SetMembers(cluster.PeerURLs(r.machine.Position().Configuration))
		if r.departed(r.stamp.MemberID) {
			r.leave(env)
		}
		select {
		case <-changed:
		case <-r.machine.Reconfigured():
		case <-ctx.Done():
			return
		}
	}
}

// departed reports whether a member is removed, and Raft has let go of it.
func (r *replica) departed(id consensus.ID) bool {
	return r.state.Members.Current().Gone(id, r.machine.Position().Configuration)
}

// leave stops a member that is removed. If it leaves only one voter, it first awaits that one's
// word: until that voter knows the removal to be committed, it can win no election alone.
func (r *replica) leave(env *environment) {
	r.leaving.Lock()
	defer r.leaving.Unlock()
	others := slices.DeleteFunc(slices.Clone(r.machine.Position().Configuration.Voters), func(id consensus.ID) bool { return id == r.stamp.MemberID })
	needed := len(others) == 1 && !r.network.DroppedBy(others[0])
	if err := r.dir.SetLeaving(needed); err != nil {
		env.fail(err)
	} else if !needed {
		env.fail(peer.ErrRemoved)
	}
}
