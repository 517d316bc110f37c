package reconfig

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
)

const (
	// retryEvery spaces the passes while a difference remains.
	retryEvery = 50 * time.Millisecond
	// stepWithin bounds one call of the node.
	stepWithin = 5 * time.Second
)

var errBehind = errors.New("it has not caught up")

// Node is the part of a consensus node that changes the configuration.
type Node interface {
	Status() consensus.Status
	Reconfigure(ctx context.Context, id consensus.ID, role consensus.Role) error
	Transfer(ctx context.Context, to consensus.ID) error
}

// ReconcilerConfig is what a [Reconciler] needs. Every field is required.
type ReconcilerConfig struct {
	Self     consensus.ID
	Members  *membership.Store
	Peers    Peers
	Position func() consensus.Position
	Logger   *slog.Logger
}

// Reconciler makes Raft's configuration follow the members while this member
// leads. It keeps no state, so any leader continues where another stopped.
type Reconciler struct {
	cfg     ReconcilerConfig
	elected wake.Signal
}

// NewReconciler returns a reconciler that does nothing until it is run.
func NewReconciler(cfg ReconcilerConfig) *Reconciler {
	return &Reconciler{cfg: cfg, elected: wake.NewSignal()}
}

// OnLeader tells the reconciler that the leader has changed. It does not block.
func (r *Reconciler) OnLeader(consensus.ID, consensus.Term) {
	r.elected.Raise()
}

// Run works until ctx ends.
func (r *Reconciler) Run(ctx context.Context, node Node) {
	for ctx.Err() == nil {
		state, changed := r.cfg.Members.Watch()
		var retry <-chan time.Time
		if node.Status().Leader == r.cfg.Self {
			steps := r.plan(state, r.cfg.Position().Configuration)
			for _, s := range steps {
				if err := r.take(ctx, node, s); err != nil {
					r.cfg.Logger.Debug("a change of Raft's configuration has to wait", "member", s.id.String(), "reason", err)
				}
			}
			if len(steps) > 0 {
				retry = time.After(retryEvery)
			}
		}
		select {
		case <-ctx.Done():
		case <-changed:
		case <-r.elected:
		case <-retry:
		}
	}
}

// step gives one member its next role.
type step struct {
	id   consensus.ID
	role consensus.Role
}

// plan lists the differences, those that add to the quorum first. Every step
// follows from a fact that is never undone, so a stale state does no harm.
func (r *Reconciler) plan(state *membership.State, raft consensus.Configuration) []step {
	var steps []step
	for _, m := range state.Members {
		switch role := raft.Role(m.ID); {
		case role == consensus.Absent && state.Joined(m.ID):
			steps = append(steps, step{m.ID, consensus.Learner})
		case role == consensus.Learner && m.Started && !m.Learner:
			steps = append(steps, step{m.ID, consensus.Voter})
		}
	}
	for _, m := range state.Removed {
		if raft.Role(m.ID) != consensus.Absent {
			steps = append(steps, step{m.ID, consensus.Absent})
		}
	}
	return steps
}

func (r *Reconciler) take(ctx context.Context, node Node, s step) error {
	ctx, cancel := context.WithTimeout(ctx, stepWithin)
	defer cancel()
	switch {
	case s.role == consensus.Voter && !caughtUp(ctx, r.cfg.Peers, s.id, r.cfg.Position().Index):
		return errBehind
	case s.role == consensus.Absent && s.id == r.cfg.Self:
		successor, err := r.cfg.Peers.Successor(ctx)
		if err != nil {
			return fmt.Errorf("hand over before leaving: %w", err)
		}
		return node.Transfer(ctx, successor)
	}
	if err := node.Reconfigure(ctx, s.id, s.role); err != nil {
		return err
	}
	r.cfg.Logger.Info("changed Raft's configuration", "member", s.id.String(), "role", roleNames[s.role])
	return nil
}

var roleNames = map[consensus.Role]string{consensus.Absent: "absent", consensus.Learner: "learner", consensus.Voter: "voter"}
