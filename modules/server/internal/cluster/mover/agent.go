package mover

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/follow"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/gate"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/handover"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/local"
	"github.com/rungkv/rung/modules/server/internal/cluster/proposer"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	"github.com/rungkv/rung/modules/server/internal/cluster/tasks"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

// Config is what an [Agent] needs.
type Config struct {
	Local      *local.Cluster
	Source     *source.Cluster
	Leadership *proposer.Leadership
	// Transport is a channel to the other members' agents.
	Transport consensus.Transport
	Scratch   follow.Scratch
	// Fail stops the member.
	Fail func(error)
	// Node is nil unless etcd is replaced in place.
	Node Node
}

// Agent is one member's part in a move.
type Agent struct {
	// Gate, Forwarder and Peers are for the front.
	Gate      *gate.Gate
	Forwarder *handover.Forwarder
	Peers     *Peers

	cfg Config
	// passing is nil without a node.
	passing *passing
	// leading is nil unless this member leads and its state is up to date.
	leading atomic.Pointer[leader]
}

// New returns an agent that does nothing until it is run.
func New(cfg Config) *Agent {
	a := &Agent{cfg: cfg, Forwarder: handover.NewForwarder(cfg.Local.Self, cfg.Local)}
	a.Peers = &Peers{local: cfg.Local, leadership: cfg.Leadership, transport: cfg.Transport, answer: a.answer}
	a.Gate = gate.New(cfg.Local, cfg.Source, a.Peers)
	if cfg.Node != nil {
		a.passing = &passing{node: cfg.Node, local: cfg.Local, source: cfg.Source, gate: a.Gate}
	}
	return a
}

// Run works until ctx ends. Once the move is over it only answers other members.
func (a *Agent) Run(ctx context.Context) {
	c := a.cfg.Local
	defer a.cfg.Transport.Serve(consensus.Handler{Call: a.Peers.serve})()
	var work sync.WaitGroup
	defer func() { <-ctx.Done(); work.Wait() }()
	if a.passing != nil {
		work.Go(func() { a.passing.run(ctx) })
	}
	if c.State().Over() {
		if !c.InPlace {
			c.Logger.Info("the move is finalized, so --follow is ignored and can be removed")
		}
		return
	}
	moving, end := context.WithCancel(ctx)
	defer end()
	work.Go(func() { a.cfg.Source.Run(moving) })
	work.Go(func() { a.Gate.Run(moving) })
	work.Go(func() { a.Forwarder.Run(moving) })
	// The leader's work runs under ctx and not moving, because the step that ends the move
	// still has to answer.
	work.Go(func() { tasks.WhileLeading(ctx, c.Self, a.cfg.Leadership, c.Barrier, a.lead) })
	a.report(moving)
}

func (a *Agent) lead(term context.Context) {
	l := newLeader(term, a.cfg.Local, a.cfg.Source, a.Gate, a.Peers, a.cfg.Scratch)
	l.steps.node = a.cfg.Node
	a.leading.Store(l)
	defer a.leading.Store(nil)
	l.run()
}

// report logs each change of phase, and returns when the move is over.
func (a *Agent) report(ctx context.Context) {
	c, check := a.cfg.Local, time.NewTicker(time.Second)
	defer check.Stop()
	for before := move.None; ; {
		if err := a.CheckEmpty(); err != nil {
			a.cfg.Fail(err)
		}
		s, changed := c.Watch()
		if s.Phase != before {
			level := slog.LevelInfo
			if s.Reason != "" && s.Reason != finalizing || s.Phase == move.Abandoned {
				level = slog.LevelError
			}
			c.Logger.Log(ctx, level, "the move is in a new phase", "phase", s.Phase.String(), "attempt", s.Attempt, "reason", s.Reason)
			before = s.Phase
		}
		if s.Over() {
			return
		}
		select {
		case <-changed:
		case <-check.C:
		case <-ctx.Done():
			return
		}
	}
}

// CheckEmpty fails if the cluster holds data of its own and has never followed.
func (a *Agent) CheckEmpty() error {
	// The data is read first, since a move begins before any is copied.
	c := a.cfg.Local
	empty := move.IsEmpty(c.Revision(), c.Parts.Leases, c.Parts.Auth)
	if !empty && c.State().Phase == move.Seeding && c.Parts.Move.Current().Phase == move.None {
		return errors.New(strings.TrimPrefix(status.Convert(move.ErrNotEmpty).Message(), "rung: "))
	}
	return nil
}

// ReachesSource reports whether this member has a usable member of the source.
func (a *Agent) ReachesSource() bool {
	return a.cfg.Source.Usable(a.cfg.Local.State().Source.ClusterID) != nil
}

// answer serves another member, or this one.
func (a *Agent) answer(ctx context.Context, r request) (reply, error) {
	switch l := a.leading.Load(); {
	case r.MadeAfter != nil:
		return reply{Made: a.Forwarder.MadeAfter(*r.MadeAfter)}, nil
	case r.InService:
		return reply{InService: a.Gate.InService()}, nil
	case r.Node != "" && a.passing != nil:
		return replyOf(a.passing.answer(ctx, r.Node)), nil
	case r.Etcd != nil && a.passing != nil:
		return a.passing.answerForEtcd(ctx, *r.Etcd), nil
	case l == nil && (r.Change != nil || r.Proxy != nil):
		return reply{Later: true}, nil
	case l == nil:
		return reply{}, errors.New("the member does not lead")
	case r.Step != nil:
		report, err := l.steps.take(ctx, *r.Step)
		return reply{Report: report}, err
	case r.Copying:
		return reply{Copying: new(l.following.copying())}, nil
	case r.CopyUsers:
		return reply{}, l.following.copyUsers(ctx)
	case r.RecordUsers:
		return reply{}, l.closer.recordUsers(ctx)
	case r.Change != nil:
		return replyOf(l.following.changeUsers(ctx, r.Change)), nil
	case r.Proxy != nil:
		proxy, err := l.following.proxy(ctx, *r.Proxy)
		return reply{Proxy: &proxy, Later: err != nil}, nil
	default:
		return reply{Status: l.status(a.localStatus())}, nil
	}
}
