// Package forward is the front of a member that was started with --follow. It
// stands between the services and the log, the read barrier and the lease keeper,
// and sends each request to the side that decides.
//
//	while                   a write                  a linearizable read
//	the source decides      goes to the source       waits for the copy to reach the source's revision
//	the two hand over       is held                  is answered
//	this cluster decides    goes to the log          is as in any cluster
//
// Watches are always local, so they outlive a hand-over. Every call first passes the
// move's gate. A member without --follow has none of this in its path.
package forward

import (
	"context"
	"errors"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/cluster/leasekeeper"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/gate"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/handover"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/local"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

// A request that did nothing is sent again after pauses between these two.
const (
	firstPause   = 5 * time.Millisecond
	longestPause = 100 * time.Millisecond
)

// trailPatience is how long a compaction waits for the trail. etcdctl gives up after five seconds.
const trailPatience = 3 * time.Second

const errNoAnswer gate.NotYet = "the cluster that this one follows does not answer"

var errHeld = status.Error(codes.Unavailable, "rung: the request was held for too long during a move, and has not been applied; see `rungctl status`")

// Front is a proposer, a read barrier and a lease keeper for the services.
type Front struct {
	local  *local.Cluster
	source *source.Cluster
	agent  *mover.Agent
	gate   *gate.Gate
	// keeper times the leases while this cluster decides.
	keeper *leasekeeper.Keeper

	headers wake.Shared[*pb.ResponseHeader]
	proxies proxies
	// pacing is held by the write that is sitting out a pause.
	pacing *semaphore.Weighted
	// streams are all that are open, and led those that require a leader.
	streams, led ender
}

// New returns a front, which has to be run.
func New(c *local.Cluster, src *source.Cluster, agent *mover.Agent, keeper *leasekeeper.Keeper) *Front {
	return &Front{local: c, source: src, agent: agent, gate: agent.Gate, keeper: keeper, pacing: semaphore.NewWeighted(1)}
}

// attempt tries a request in one state.
type attempt func(context.Context, move.State) error

// route tries a request on the side that decides, until it is not refused for a
// reason that passes. Every such refusal shows that the request did nothing.
func (f *Front) route(ctx context.Context, here, onSource attempt) error {
	bounded, cancel := context.WithTimeout(ctx, f.local.RequestTimeout)
	defer cancel()
	pauses, began := wake.Backoff(firstPause, longestPause), time.Now()
	for {
		s, changed := f.local.Watch()
		err := gate.Stopped(s)
		switch {
		case err != nil:
			return err
		case s.Phase.Owns():
			if err = f.gate.Blocked(); err == nil {
				err = here(bounded, s)
			}
		case s.Phase == move.Following:
			err = f.unlessRefused(onSource(bounded, s))
		default:
			err = errHeld
		}

		var again <-chan time.Time
		switch _, notYet := errors.AsType[gate.NotYet](err); {
		case notYet, errors.Is(err, rpctypes.ErrGRPCCorrupt) && s.Phase == move.Following:
			again = time.After(pauses.NextBackOff())
		case errors.Is(err, handover.ErrNotSent), errors.Is(err, move.ErrNotOwner):
			err = errHeld
		case errors.Is(err, move.ErrUntrailed) && time.Since(began) < trailPatience:
			again = time.After(trailPatience - time.Since(began))
		case !errors.Is(err, errHeld):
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

// unlessRefused turns the source's refusal of this member into a reason to try again,
// once the gate has learned the source's permissions.
func (f *Front) unlessRefused(err error) error {
	if !source.Refused(err) {
		return err
	}
	f.gate.Refused()
	return gate.NotYet(err.Error())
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
