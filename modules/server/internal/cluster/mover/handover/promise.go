package handover

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/base/failpoint"
	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

const (
	// rememberedRevisions is more revisions than a source can make while the preflight looks
	// for other clients.
	rememberedRevisions = 1 << 17
	promisePause        = 20 * time.Millisecond
)

// ErrNotSent says that the state changed before a request could be forwarded.
var ErrNotSent = errors.New("the request was not forwarded")

// Promiser is this cluster, as a member that forwards sees it.
type Promiser interface {
	States() wake.Watch[move.State]
	Propose(context.Context, move.Stamp, *recordpb.MoveCommand) error
}

// Forwarder counts one member's requests to the source, and promises in each cut-over
// that none is left.
type Forwarder struct {
	self consensus.ID
	log  Promiser
	// drained is raised when the last answer has come.
	drained wake.Signal

	mu       sync.Mutex
	inFlight int
	// revisions are the latest that the requests have made.
	revisions []int64
}

// NewForwarder returns a forwarder, which promises once it is run.
func NewForwarder(self consensus.ID, log Promiser) *Forwarder {
	return &Forwarder{self: self, log: log, drained: wake.NewSignal()}
}

// Forward calls send, which changes something on the source, if the state is still
// s and in the phase Following. A cut-over waits for send to return.
//
// The caller has passed a read barrier. A member that has just started may hold a
// state from before its own promise.
func (f *Forwarder) Forward(s move.State, send func() error) error {
	// The request is counted before the state is read, so a promise that has not
	// seen it comes from a state that stops it.
	f.add(1)
	defer f.add(-1)
	if now, _ := f.log.States()(); s.Phase != move.Following || !s.Continues(now) {
		return ErrNotSent
	}
	return send()
}

// add changes and returns the number of requests that await their answers.
func (f *Forwarder) add(n int) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.inFlight += n; f.inFlight == 0 {
		f.drained.Raise()
	}
	return f.inFlight
}

// Made notes that a forwarded request has made a revision.
func (f *Forwarder) Made(revision int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.revisions) == 2*rememberedRevisions {
		f.revisions = slices.Delete(f.revisions, 0, rememberedRevisions)
	}
	f.revisions = append(f.revisions, revision)
}

// MadeAfter returns the later revisions that forwarded requests have made.
func (f *Forwarder) MadeAfter(revision int64) []int64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(f.revisions), func(r int64) bool { return r <= revision })
}

// Run makes this member's promise in each cut-over, until ctx ends.
func (f *Forwarder) Run(ctx context.Context) {
	for {
		s, err := f.log.States().Await(ctx, func(s move.State) bool {
			return s.Phase == move.CuttingOver && !slices.Contains(s.Promised, f.self)
		})
		if err != nil {
			return
		}
		failpoint.Reach("move-draining")
		if !f.drain(ctx, s) {
			continue
		}
		if f.log.Propose(ctx, s.Stamp, &recordpb.MoveCommand{Op: &recordpb.MoveCommand_Promise{Promise: uint64(f.self)}}) != nil {
			_ = wake.Sleep(ctx, promisePause) // the loop looks at ctx
			continue
		}
		failpoint.Reach("move-promised")
	}
}

// drain reports whether the requests of earlier states were answered while the
// cut-over lasted.
func (f *Forwarder) drain(ctx context.Context, s move.State) bool {
	ctx, cancel := f.log.States().While(ctx, s.Continues)
	defer cancel()
	for f.add(0) > 0 {
		select {
		case <-f.drained:
		case <-ctx.Done():
			return false
		}
	}
	return true
}
