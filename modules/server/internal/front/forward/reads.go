package forward

import (
	"context"
	"sync"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

// Wait returns once the local state holds every write that was acknowledged before
// the call, by either side.
func (f *Front) Wait(ctx context.Context) error {
	if !f.agent.State().Phase.Active() {
		return f.cfg.Barrier(ctx)
	}
	bounded, cancel := context.WithTimeout(ctx, f.cfg.Timeout)
	defer cancel()
	for {
		before := f.agent.State()
		if err := f.cfg.Barrier(bounded); err != nil {
			return forClient(ctx, err)
		}
		s := f.agent.State()
		if s.Phase.Owns() && !before.Continues(s) {
			// A phase shows before the keys of its batch, which an earlier barrier need not await.
			continue
		}
		if !s.Phase.Mirrors() {
			return unavailable(s)
		}
		// Another phase, or another member of the source, may end a failure.
		err := f.catchUp(bounded, s)
		if err == nil || !passing(err) && s.Continues(f.agent.State()) || wake.Sleep(bounded, retryPause) != nil {
			return forClient(ctx, err)
		}
	}
}

func (f *Front) catchUp(ctx context.Context, s move.State) error {
	copied := f.cfg.State.Keys.Revision()
	m, err := f.agent.Pick(ctx, s)
	if err != nil {
		return err
	}
	header, err := f.fetches.share(ctx, func() (*pb.ResponseHeader, error) {
		// Other readers wait for this request, so it does not end with its client.
		fetching, cancel := f.agent.WhileUsable(context.WithoutCancel(ctx), m)
		defer cancel()
		return m.Header(fetching)
	})
	switch {
	case err != nil:
		return err
	case !continues(s, copied, header):
		return errOtherHistory
	default:
		return f.awaitCopy(ctx, s, header.Revision)
	}
}

// fetches lets readers share requests for the source's revision. A reader cannot
// share one that has begun, which may miss a write that it has seen.
type fetches struct {
	mu                 sync.Mutex
	running, gathering *fetch
}

type fetch struct {
	// turn is given to one of the readers when the fetch before has ended.
	turn   chan struct{}
	done   chan struct{}
	header *pb.ResponseHeader
	err    error
}

func (f *fetches) share(ctx context.Context, request func() (*pb.ResponseHeader, error)) (*pb.ResponseHeader, error) {
	f.mu.Lock()
	if f.gathering == nil {
		f.gathering = &fetch{turn: make(chan struct{}, 1), done: make(chan struct{})}
		if f.running == nil {
			f.gathering.turn <- struct{}{}
		}
	}
	own := f.gathering
	f.mu.Unlock()

	select {
	case <-own.turn:
		f.run(own, request)
	case <-own.done:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	return own.header, own.err
}

func (f *fetches) run(own *fetch, request func() (*pb.ResponseHeader, error)) {
	f.mu.Lock()
	f.running, f.gathering = own, nil
	f.mu.Unlock()
	own.header, own.err = request()
	close(own.done)

	f.mu.Lock()
	defer f.mu.Unlock()
	if f.running = nil; f.gathering != nil {
		f.gathering.turn <- struct{}{}
	}
}
