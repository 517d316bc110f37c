// Package forward is the front of a member that was started with --follow. It
// stands between the services and the log, the read barrier and the lease keeper,
// and sends each request to the side that decides.
//
//	while                   a write                  a linearizable read
//	the source decides      goes to the source       waits for the copy to reach the source's revision
//	the two hand over       is held                  is answered
//	this cluster decides    goes to the log          is as in any cluster
//
// Watches are always local, so they outlive a hand-over. A member without --follow
// has none of this in its path.
package forward

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/server/internal/cluster/leasekeeper"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover"
	"github.com/rungkv/rung/modules/server/internal/state/machine"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

// retryPause is the wait before a request that did nothing is sent again.
const retryPause = 10 * time.Millisecond

var (
	errSeeding  = status.Error(codes.Unavailable, "rung: this cluster is still copying the one that it follows; see `rungctl status`")
	errDiverged = status.Error(codes.FailedPrecondition, "rung: this cluster has stopped following a source that does not continue its copy; see `rungctl status`")
	errTryAgain = status.Error(codes.Unavailable, "rung: the cluster that this one follows does not answer; see `rungctl status`")
	errHeld     = status.Error(codes.Unavailable, "rung: the request was held for too long during a move, and has not been applied; see `rungctl status`")
)

// Config is what a [Front] needs. Every field is required.
type Config struct {
	Agent *mover.Agent
	State machine.Parts
	// Proposer, Barrier and Keeper are this cluster's own.
	Proposer mover.Proposer
	Barrier  func(context.Context) error
	Keeper   *leasekeeper.Keeper
	// Timeout bounds a request.
	Timeout time.Duration
}

// Front is a proposer, a read barrier and a lease keeper for the services.
type Front struct {
	cfg     Config
	agent   *mover.Agent
	fetches fetches
	// pacing is held by the write that is sitting out a pause.
	pacing chan struct{}
	// served ends when the next seeding begins.
	served atomic.Pointer[period]
}

// New returns a front, which has to be run.
func New(cfg Config) *Front {
	f := &Front{cfg: cfg, agent: cfg.Agent, pacing: make(chan struct{}, 1)}
	f.served.Store(newPeriod())
	return f
}

// attempt tries a request in one state.
type attempt func(context.Context, move.State) error

// route tries a request on the side that decides, until it is not refused for a
// reason that passes. Every such refusal shows that the request did nothing.
func (f *Front) route(ctx context.Context, here, onSource attempt) error {
	bounded, cancel := context.WithTimeout(ctx, f.cfg.Timeout)
	defer cancel()
	for {
		s, changed := f.agent.Watch()
		err := unavailable(s)
		switch {
		case err != nil:
			return err
		case s.Phase.Owns():
			err = here(bounded, s)
		case s.Phase == move.Following:
			err = onSource(bounded, s)
		default:
			err = errHeld
		}

		var again <-chan time.Time
		switch {
		case errors.Is(err, errTryAgain), errors.Is(err, rpctypes.ErrGRPCCorrupt) && s.Phase == move.Following:
			again = time.After(retryPause)
		case errors.Is(err, mover.ErrNotSent), errors.Is(err, move.ErrNotOwner):
			err = errHeld
		case !errors.Is(err, errHeld) && !errors.Is(err, move.ErrUntrailed):
			return forClient(ctx, err)
		}
		select {
		case <-changed:
		case <-again:
		case <-bounded.Done():
			return err
		}
	}
}

// unavailable returns the error of a phase in which neither side serves.
func unavailable(s move.State) error {
	switch s.Phase {
	case move.Seeding:
		return errSeeding
	case move.Diverged:
		return errDiverged
	default:
		return nil
	}
}

// passing reports whether a member of the source failed in a way that another may not.
func passing(err error) bool {
	code := status.Code(err)
	return (code == codes.Unavailable || code == codes.Canceled) && !errors.Is(err, errOtherHistory)
}

// forClient turns the end of a context into etcd's error for it.
func forClient(ctx context.Context, err error) error {
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return status.FromContextError(ctx.Err()).Err()
	case errors.Is(err, context.DeadlineExceeded) || status.Code(err) == codes.DeadlineExceeded:
		return rpctypes.ErrGRPCTimeout
	default:
		return err
	}
}
