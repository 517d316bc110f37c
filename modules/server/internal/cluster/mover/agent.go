package mover

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/cluster/proposer"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/machine"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

// Proposer replicates a command and returns the result of its local apply.
type Proposer interface {
	Propose(context.Context, *recordpb.Command) (proto.Message, error)
}

// Config is what an [Agent] needs. Every field is required.
type Config struct {
	Self      consensus.ID
	ClusterID uint64
	Source    *source.Cluster

	State      machine.Parts
	Machine    *machine.Machine
	Proposer   Proposer
	Leadership *proposer.Leadership
	// Barrier brings the local state up to date.
	Barrier func(context.Context) error
	// Transport is a channel to the other members' agents.
	Transport consensus.Transport
	// Scratch is a directory for temporary files.
	Scratch string

	// The limits are this member's flags.
	MaxRequestBytes, MaxTxnOps int
	QuotaBytes                 int64
	Election, RequestTimeout   time.Duration

	// OnPhase is called after a change of phase. It must not block.
	OnPhase func()
	// Fail stops the member.
	Fail   func(error)
	Logger *slog.Logger
}

// Agent is one member's part in a move.
type Agent struct {
	cfg       Config
	forwarded forwarded
	// leading is nil unless this member leads and its state is up to date.
	leading atomic.Pointer[leader]
	// begun stays true when a downgrade makes the cluster forget its move.
	begun atomic.Bool
}

// New returns an agent that does nothing until it is run.
func New(cfg Config) *Agent { return &Agent{cfg: cfg, forwarded: forwarded{drained: wake.NewSignal()}} }

// Run works until ctx ends. Once the move is over it only answers other members.
func (a *Agent) Run(ctx context.Context) {
	defer a.cfg.Transport.Serve(consensus.Handler{Call: a.serve})()
	var work sync.WaitGroup
	defer func() { <-ctx.Done(); work.Wait() }()
	if a.State().Phase == move.Finalized {
		a.cfg.Logger.Info("the move is finalized, so --follow is ignored and can be removed")
		return
	}
	moving, end := context.WithCancel(ctx)
	defer end()
	work.Go(func() { a.cfg.Source.Run(moving) })
	work.Go(func() { a.promise(moving) })
	// The step that ends the move still has to answer.
	work.Go(func() { a.leadWhenElected(ctx) })
	a.report(moving)
}

// report logs each change of phase, and returns when the move is over.
func (a *Agent) report(ctx context.Context) {
	check := time.NewTicker(time.Second)
	defer check.Stop()
	for before := (move.State{}); before.Phase != move.Finalized; {
		if err := a.CheckEmpty(); err != nil {
			a.cfg.Fail(err)
		}
		s, changed := a.Watch()
		if !before.Continues(s) {
			level := slog.LevelInfo
			if s.Reason != "" && s.Reason != finalizing {
				level = slog.LevelError
			}
			a.cfg.Logger.Log(ctx, level, "the move is in a new phase", "phase", s.Phase.String(), "attempt", s.Attempt, "reason", s.Reason)
			before = s
			a.cfg.OnPhase()
			continue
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
	parts := a.cfg.State
	empty := move.IsEmpty(a.revision(), parts.Leases, parts.Auth)
	if !empty && a.State().Phase == move.Seeding && a.state().Phase == move.None {
		return errors.New(status.Convert(move.ErrNotEmpty).Message())
	}
	return nil
}

// State returns the state of the move, as clients are to see it: one that has yet
// to begin is seeding.
func (a *Agent) State() move.State {
	s, _ := a.Watch()
	return s
}

// Watch is State, with a channel that is closed when there is a later one.
func (a *Agent) Watch() (move.State, <-chan struct{}) {
	s, changed := a.cfg.State.Move.Watch()
	switch begun := a.begun.Load(); {
	case s.Phase == move.None && !begun:
		s.Phase = move.Seeding
	case !begun:
		a.begun.Store(true)
	}
	return s, changed
}

func (a *Agent) state() move.State { return a.cfg.State.Move.Current() }

func (a *Agent) revision() int64 { return a.cfg.State.Keys.Revision() }

// Await waits until a condition on the applied state holds.
func (a *Agent) Await(ctx context.Context, holds func() bool) error {
	for {
		applied := a.cfg.Machine.Position().Index
		if holds() {
			return nil
		}
		if err := a.cfg.Machine.WaitApplied(ctx, applied+1); err != nil {
			return err
		}
	}
}

// While returns a context that ends once the state no longer meets a condition.
func (a *Agent) While(ctx context.Context, holds func(move.State) bool) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer cancel()
		_, _ = a.AwaitState(ctx, func(s move.State) bool { return !holds(s) }) // either way it is over
	}()
	return ctx, func() { cancel(); <-done }
}

// AwaitState waits for a state that meets a condition.
func (a *Agent) AwaitState(ctx context.Context, holds func(move.State) bool) (move.State, error) {
	for {
		s, changed := a.Watch()
		if holds(s) {
			return s, ctx.Err()
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return s, ctx.Err()
		}
	}
}

func (a *Agent) propose(ctx context.Context, at move.Stamp, c *recordpb.MoveCommand) error {
	_, err := a.cfg.Proposer.Propose(ctx, at.Command(c))
	return err
}

// pick returns a usable member of the source that the state names.
func (a *Agent) pick(ctx context.Context, s move.State) (*source.Member, error) {
	ctx, cancel := a.bounded(ctx)
	defer cancel()
	return a.cfg.Source.Pick(ctx, s.Source.ClusterID)
}

// bounded returns the context for one short request.
func (a *Agent) bounded(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, a.cfg.RequestTimeout)
}

// together runs the functions until the first returns, and gives its error.
func together(ctx context.Context, runs ...func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	results := make(chan error, len(runs))
	var running sync.WaitGroup
	for _, run := range runs {
		running.Go(func() { results <- run(ctx) })
	}
	defer func() { cancel(); running.Wait() }()
	return <-results
}

// lock is a mutex whose waiters can give up.
type lock chan struct{}

func newLock() lock { return make(lock, 1) }

func (l lock) acquire(ctx context.Context) error {
	select {
	case l <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (l lock) release() { <-l }
