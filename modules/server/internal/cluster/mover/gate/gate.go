// Package gate decides whether a member may serve during a move. It serves only what
// it knows to be right, and every member finds that out for itself.
//
// While the source decides, the copy must be of the source's history and have its
// permissions (following.go). While this cluster decides, nobody must have opened the
// source and gone back to it (deciding.go, look.go).
package gate

import (
	"context"
	"errors"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/local"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

// A call that cannot be admitted yet is tried again after pauses between these two.
const (
	firstPause   = 2 * time.Millisecond
	longestPause = 100 * time.Millisecond
)

// The errors of the phases that serve nothing.
var (
	ErrSeeding   = status.Error(codes.Unavailable, "rung: this cluster is still copying the one that it follows; see `rungctl status`")
	ErrDiverged  = status.Error(codes.FailedPrecondition, "rung: this cluster has stopped following a source that does not continue its copy; see `rungctl status`")
	ErrAbandoned = status.Error(codes.Unavailable, "rung: the move to this cluster was abandoned, and its source decides again; see `rungctl status`")
)

// NotYet says that nothing was done, for a reason that may pass.
type NotYet string

func (e NotYet) Error() string { return string(e) }

// GRPCStatus lets a client be given the error.
func (e NotYet) GRPCStatus() *status.Status {
	return status.New(codes.Unavailable, "rung: "+string(e)+"; see `rungctl status`")
}

// Copying is the leader's account of the copy.
type Copying struct {
	// SameHistory says that the source that it reaches continues the copy.
	SameHistory bool `json:"same_history"`
	// Mirroring says that it is watching that source.
	Mirroring bool `json:"mirroring"`
}

// Peers are this cluster's members.
type Peers interface {
	// Copying asks the leader. Without an answer it returns the zero value.
	Copying(context.Context) Copying
	// CopyUsers has the leader copy the source's users and roles.
	CopyUsers(context.Context) error
	// AnyInService reports whether [Gate.InService] holds on another member.
	AnyInService(context.Context) bool
	HasLeader() bool
}

// Gate is one member's knowledge of the source.
type Gate struct {
	local  *local.Cluster
	source *source.Cluster
	peers  Peers

	following following
	deciding  deciding
}

// New returns a gate, which admits little until it is run.
func New(c *local.Cluster, src *source.Cluster, peers Peers) *Gate {
	g := &Gate{local: c, source: src, peers: peers}
	g.following.mirrored.Store(new(time.Now()))
	g.deciding.verdict.Store(&verdict{err: errNotLooked})
	return g
}

// Run keeps the knowledge up to date until ctx ends.
func (g *Gate) Run(ctx context.Context) {
	var running sync.WaitGroup
	during := func(holds func(move.State) bool, run func(context.Context)) {
		running.Go(func() {
			for {
				if _, err := g.local.States().Await(ctx, holds); err != nil {
					return
				}
				ctx, cancel := g.local.States().While(ctx, holds)
				run(ctx)
				cancel()
			}
		})
	}
	during(func(s move.State) bool { return s.Phase.Mirrors() }, g.watchCopy)
	// The first look comes before the cut-over, so that no write waits for it.
	during(func(s move.State) bool { return s.Phase.TakenOver() || s.Closed && s.Phase.Mirrors() }, g.watchClosing)
	running.Wait()
}

// Stopped returns the error of a phase that serves nothing, or nil.
func Stopped(s move.State) error {
	switch s.Phase {
	case move.Seeding:
		return ErrSeeding
	case move.Diverged:
		return ErrDiverged
	case move.Abandoned:
		return ErrAbandoned
	default:
		return nil
	}
}

// Blocked returns what is known to keep this member from serving, or nil. It makes no
// request, so a change to the source's permissions may be a second old.
func (g *Gate) Blocked() error {
	switch s := g.local.State(); {
	case s.Phase.TakenOver():
		return g.deciding.verdict.Load().now()
	case s.Phase.Mirrors():
		return g.following.blocked()
	default:
		return Stopped(s)
	}
}

// Admit returns nil once a call may be served with the local permissions. It waits for
// at most a request's time. Its error is for the client.
func (g *Gate) Admit(ctx context.Context) error {
	var deadline time.Time
	pauses := wake.Backoff(firstPause, longestPause)
	for {
		s, changed := g.local.Watch()
		var err error
		if s.Phase.Mirrors() {
			err = g.admitToCopy(ctx)
		} else {
			err = g.Blocked()
		}
		if _, passes := errors.AsType[NotYet](err); !passes || s.Phase.TakenOver() && g.deciding.verdict.Load().settled(g.local.Election) {
			return err
		}
		if deadline.IsZero() {
			deadline = time.Now().Add(g.local.RequestTimeout)
		}
		if time.Now().After(deadline) {
			return err
		}
		pause := pauses.NextBackOff()
		// A client is told the cause just before it would give up without one.
		if limit, limited := ctx.Deadline(); limited && time.Until(limit) < 3*longestPause && pause == longestPause {
			return err
		}
		select {
		case <-changed:
		case <-time.After(pause):
		case <-ctx.Done():
			return status.FromContextError(ctx.Err()).Err()
		}
	}
}
