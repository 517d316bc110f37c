package mover

import (
	"context"
	"errors"
	"slices"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/server/internal/base/failpoint"
	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

// rememberedRevisions outlasts the look for other clients at any rate that a
// source can keep up.
const rememberedRevisions = 1 << 17

// ErrNotSent says that the state changed before a request could be forwarded.
var ErrNotSent = errors.New("the request was not forwarded")

// forwarded is this member's requests to the source.
type forwarded struct {
	// drained is raised when the last answer has come.
	drained wake.Signal

	mu       sync.Mutex
	inFlight int
	// revisions are the latest that the requests have made.
	revisions []int64
}

// Pick waits for a usable member of the source, for as long as the state stays in
// the phase of s. Its error is for a client, and is ErrNotSent after that phase.
func (a *Agent) Pick(ctx context.Context, s move.State) (*source.Member, error) {
	if m := a.cfg.Source.Usable(s.Source.ClusterID); m != nil {
		return m, nil
	}
	waiting, cancel := a.While(ctx, s.Continues)
	defer cancel()
	m, err := a.pick(waiting, s)
	switch {
	case err == nil:
		return m, nil
	case !s.Continues(a.State()):
		return nil, ErrNotSent
	default:
		return nil, status.Errorf(codes.Unavailable, "rung: this cluster follows another, and %v", err)
	}
}

// Forward calls send, which changes something on the source, if the state is still
// s and in the phase Following. A cut-over waits for send to return.
//
// The caller has passed a read barrier. A member that has just started may hold a
// state from before its own promise.
func (a *Agent) Forward(ctx context.Context, s move.State, send func(*source.Member) error) error {
	m, err := a.Pick(ctx, s)
	if err != nil {
		return err
	}
	// The request is counted before the state is read, so a promise that has not
	// seen it comes from a state that stops it.
	a.forwarded.add(1)
	defer a.forwarded.add(-1)
	if s.Phase != move.Following || !s.Continues(a.state()) {
		return ErrNotSent
	}
	return send(m)
}

// Made notes that a forwarded request has made a revision.
func (a *Agent) Made(revision int64) {
	f := &a.forwarded
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.revisions) == 2*rememberedRevisions {
		f.revisions = slices.Delete(f.revisions, 0, rememberedRevisions)
	}
	f.revisions = append(f.revisions, revision)
}

func (f *forwarded) after(revision int64) []int64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(f.revisions), func(r int64) bool { return r <= revision })
}

// promise makes this member's promise in each cut-over, until ctx ends.
func (a *Agent) promise(ctx context.Context) {
	for {
		s, err := a.AwaitState(ctx, func(s move.State) bool {
			return s.Phase == move.CuttingOver && !slices.Contains(s.Promised, a.cfg.Self)
		})
		if err != nil {
			return
		}
		failpoint.Reach("move-draining")
		if !a.drain(ctx, s) {
			continue
		}
		if a.propose(ctx, s.Stamp, &recordpb.MoveCommand{Op: &recordpb.MoveCommand_Promise{Promise: uint64(a.cfg.Self)}}) != nil {
			_ = wake.Sleep(ctx, firstPause) // the loop looks at ctx
			continue
		}
		failpoint.Reach("move-promised")
	}
}

// drain reports whether the requests of earlier states were answered while the
// cut-over lasted.
func (a *Agent) drain(ctx context.Context, s move.State) bool {
	ctx, cancel := a.While(ctx, s.Continues)
	defer cancel()
	for a.forwarded.add(0) > 0 {
		select {
		case <-a.forwarded.drained:
		case <-ctx.Done():
			return false
		}
	}
	return true
}

// add changes and returns the number of requests that await their answers.
func (f *forwarded) add(n int) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.inFlight += n; f.inFlight == 0 {
		f.drained.Raise()
	}
	return f.inFlight
}

// WhileUsable returns the context for one short request to a member of the source.
// It ends early if the member turns out to hang.
func (a *Agent) WhileUsable(ctx context.Context, m *source.Member) (context.Context, context.CancelFunc) {
	ctx, expire := a.bounded(ctx)
	ctx, cancel := a.cfg.Source.WhileUsable(ctx, m)
	return ctx, func() { cancel(); expire() }
}
