package member

import (
	"context"
	"errors"
	"net"
	"net/url"

	"google.golang.org/grpc"

	"github.com/rungkv/rung/modules/server/internal/cluster/mover"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/follow"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/local"
	"github.com/rungkv/rung/modules/server/internal/cluster/peer"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	"github.com/rungkv/rung/modules/server/internal/front/api"
	"github.com/rungkv/rung/modules/server/internal/front/forward"
	"github.com/rungkv/rung/modules/server/internal/front/leaseservice"
	"github.com/rungkv/rung/modules/server/internal/state/auth"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

var errNeedsFollow = errors.New("this cluster is in a move from another cluster, so every member needs --follow until the phase is finalized; `rungctl status` then gives the next step")

// requestPath is where the services send clients' requests: straight into the
// cluster, or with --follow through a [forward.Front].
type requestPath struct {
	proposer api.Proposer
	barrier  leaseservice.Barrier
	keeper   leaseservice.Keeper
	// ready, if not nil, is a client's linearizable read with all its checks.
	ready func(context.Context) error
	// unary and stream follow the member's own interceptors.
	unary  []grpc.UnaryServerInterceptor
	stream []grpc.StreamServerInterceptor
}

// catchUp brings the local state up to date. In a move it also requires a whole copy of the source.
func (p requestPath) catchUp(ctx context.Context) error {
	if p.ready != nil {
		return p.ready(ctx)
	}
	return p.barrier.Wait(ctx)
}

// startMove sets the request path, and with --follow starts the move's agent.
func (bg *background) startMove(env *environment, r *replica) error {
	bg.path = requestPath{proposer: r.proposer, barrier: r.barrier, keeper: bg.leases}
	flags := env.cfg.Follow
	if env.badFollow != nil {
		if r.state.Move.Current().Phase != move.Finalized {
			return env.badFollow
		}
		env.logger.Warn("the move is finalized, so --follow is ignored and should be removed", "error", env.badFollow)
		flags.URLs = nil
	}
	if len(flags.URLs) == 0 && env.inside == nil {
		env.run(func(ctx context.Context) { bg.stopInMove(ctx, env, r) })
		return nil
	}
	own := &local.Cluster{
		ID: r.stamp.ClusterID, Self: r.stamp.MemberID, Parts: r.state, Machine: r.machine, Proposer: r.proposer, Barrier: r.barrier.Wait,
		MaxRequestBytes: env.cfg.MaxRequestBytes, MaxTxnOps: env.cfg.MaxTxnOps, QuotaBytes: env.cfg.QuotaBytes,
		Election: env.cfg.ElectionTimeout, RequestTimeout: env.requestTimeout(), Host: env.host, Logger: env.logger,
	}
	reach := source.Config{
		Dial: env.host.Dial, URLs: flags.URLs, TLS: env.followTLS, User: flags.User, Password: flags.Password, Key: own.Key, Timeout: env.requestTimeout(),
	}
	agent := mover.Config{
		Local: own, Leadership: &r.leadership, Transport: r.network.Transport(peer.Moves),
		Scratch: follow.Scratch{Files: r.dir.Files(), Path: r.dir.ScratchPath()}, Fail: env.fail,
	}
	if in := env.inside; in != nil {
		own.InPlace, agent.Node = true, in.node
		reach.URLs, reach.CertificateName = []url.URL{{Scheme: "etcd", Host: url.PathEscape(env.cfg.Name)}}, auth.Root
		reach.Dial = func(ctx context.Context, _, _ string) (net.Conn, error) { return in.child.DialAs(ctx, auth.Root) }
	}
	src, err := source.New(reach)
	if err != nil {
		return err
	}
	agent.Source = src
	bg.mover = mover.New(agent)
	if err := bg.mover.CheckEmpty(); err != nil {
		return err
	}
	env.metrics.Registerer().MustRegister(bg.mover)

	front := forward.New(own, src, bg.mover, bg.leases)
	env.run(front.Run)
	bg.path = requestPath{
		proposer: front, barrier: front, keeper: front, ready: front.Ready,
		unary: []grpc.UnaryServerInterceptor{front.Unary}, stream: []grpc.StreamServerInterceptor{front.Stream},
	}
	if env.inside == nil {
		env.run(bg.mover.Run)
	} else {
		// The replacement runs the agent, once there are services to which it can switch the calls.
		bg.path.unary = append(bg.path.unary, refuseMemberChanges(r.state.Move))
	}
	return nil
}

// checkFollow refuses to serve a copy without its source. The member must have
// caught up, since the move may have ended while it was down.
func (bg *background) checkFollow(r *replica) error {
	if bg.mover == nil && r.state.Move.Current().Phase.Active() {
		return errNeedsFollow
	}
	return nil
}

// stopInMove stops a member without --follow if the others begin a move. Such a member
// may also have started from a state in the midst of one, whose end is in its log.
func (bg *background) stopInMove(ctx context.Context, env *environment, r *replica) {
	for changed := bg.agent.Announced(); ; {
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
		var now move.State
		if now, changed = r.state.Move.Watch(); now.OwesClosing() {
			env.logger.Warn(forward.Unclosed)
		}
		if err := bg.checkFollow(r); err != nil {
			env.fail(err)
		}
	}
}
