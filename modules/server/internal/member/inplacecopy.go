package member

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/cluster/inplace"
	"github.com/rungkv/rung/modules/server/internal/cluster/peer"
	"github.com/rungkv/rung/modules/server/internal/front/forward"
	"github.com/rungkv/rung/modules/server/internal/front/health"
	"github.com/rungkv/rung/modules/server/internal/front/passthrough"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

// etcdCopy is the member inside a [replacement]. It listens on nothing.
type etcdCopy struct {
	replica    *replica
	peerRoutes http.Handler
	own        passthrough.Own
	// admin takes etcd's word for who the caller is.
	admin forward.Admin
}

// inside is what the stages of a copy take from the replacement around it.
type inside struct {
	*replacement
	founding *inplace.Founding
}

// runCopy is a copy's whole life. It returns nil if running has ended, and has then closed the front.
func (p *replacement) runCopy(running context.Context, founding *inplace.Founding) error {
	env := p.env.forCopy(&inside{p, founding})
	return env.live(running, func(life context.Context) error {
		r, err := startReplica(life, env)
		if err != nil {
			return err
		}
		bg, err := startBackground(env, r)
		if err != nil {
			return err
		}
		f := p.startCopy(env, r, bg)
		if err = p.catchUp(life, env, r, bg); err == nil {
			f.admit()
			p.admit()
			<-life.Done()
		}
		if why := context.Cause(env.alive); err == nil && p.env.alive.Err() == nil && (why == nil || errors.Is(why, peer.ErrRemoved)) {
			f.phase.Store(int32(health.Draining))
			bg.stepDown(env, r, p.front)
		}
		if !p.node.Passes() {
			p.front.close(0)
		}
		return err
	})
}

// forCopy shares the process's certificates and log. The directory of etcd's log and the
// order to force a new cluster are etcd's alone.
func (e *environment) forCopy(in *inside) *environment {
	env, cfg := *e, *e.cfg
	cfg.WALDir, cfg.ForceNewCluster, cfg.DefaultDataDir = "", false, false
	env.cfg, env.inside, env.stops = &cfg, in, nil
	env.metrics = env.newMetrics(e.metrics)
	return &env
}

func (p *replacement) startCopy(env *environment, r *replica, bg *background) *front {
	f := newFront(p.front.draining, env, r, bg)
	env.metrics.Registerer().MustRegister(p.front.collectors...)
	p.node.Identify(r.stamp.MemberID)
	p.copy.Store(&etcdCopy{
		replica: r, peerRoutes: peerRoutes(env, r),
		own: passthrough.Own{
			Calls: f.services.direct, HTTP: f.httpRoutes(env, r, bg), Monitoring: f.monitoringRoutes(env, r, bg),
			Await: r.watches.Await, WhilePermitted: r.guard.WhilePermitted,
		},
		admin: newAdmin(env, r, bg, callerChecks{
			status:      byEtcdOrCopy(r, p.calls.RequireUser, f.services.checks.status),
			root:        byEtcdOrCopy(r, p.calls.RequireRoot, f.services.checks.root),
			confirmRoot: p.calls.RequireRoot,
		}),
	})
	env.onStop(func() error { p.copy.Store(nil); return nil })
	env.run(func(ctx context.Context) { r.followMembers(ctx, env) })
	env.run(bg.mover.Run)
	env.run(func(ctx context.Context) {
		if why := p.node.Watch(ctx); ctx.Err() == nil {
			env.fail(why)
		}
	})
	env.run(func(ctx context.Context) { p.dropAlarmedCopy(ctx, env, r) })
	env.run(func(ctx context.Context) { leadOnlyWithEtcd(ctx, env, r, bg) })
	return f
}

// catchUp also lets a node on which Rung decides wait for its etcd. Until that answers, a
// member may be unable to tell whether the move was abandoned, and would refuse its clients.
func (p *replacement) catchUp(ctx context.Context, env *environment, r *replica, bg *background) error {
	if err := p.node.Resume(ctx); err != nil {
		return err
	}
	if err := catchUp(ctx, env, r, bg); err != nil {
		return err
	}
	const pause = 10 * time.Millisecond
	for began := time.Now(); !p.node.Passes() && bg.mover.Gate.Blocked() != nil && time.Since(began) < env.requestTimeout(); {
		if err := wake.Sleep(ctx, pause); err != nil {
			return err
		}
	}
	return nil
}

// dropAlarmedCopy fails a copy that has an alarm while etcd decides. The alarm blocks the
// cut-over, and the operator's disarm reaches only etcd.
func (p *replacement) dropAlarmedCopy(ctx context.Context, env *environment, r *replica) {
	for wake.Sleep(ctx, time.Second) == nil && !p.node.Finished() {
		if alarms := r.state.Alarms.All(); len(alarms) > 0 && r.state.Move.Current().SourceOpen() && p.node.Passes() {
			env.fail(fmt.Errorf("it has a %s alarm", alarms[0].Type))
		}
	}
}

// leadOnlyWithEtcd hands the leadership on while this node's etcd is of no use, since the
// leader copies, replays and renews leases through its own.
func leadOnlyWithEtcd(ctx context.Context, env *environment, r *replica, bg *background) {
	election := env.cfg.ElectionTimeout
	// Every node's etcd may be of no use, so each further try waits longer.
	pauses, due := wake.Backoff(election, time.Minute), time.Now().Add(2*election)
	for wake.Sleep(ctx, election/4) == nil {
		switch s := r.state.Move.Current(); {
		case s.Phase == move.Finalized:
			return
		case bg.mover.ReachesSource():
			pauses.Reset()
			due = time.Now().Add(election)
		case r.isLeader() && time.Now().After(due):
			bg.transferLeadership(env, r)
			due = time.Now().Add(pauses.NextBackOff())
		}
	}
}
