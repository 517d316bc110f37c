package proposer

import (
	"context"
	"slices"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/base/wake"
)

// rounds lets all the callers that are waiting share one attempt to get a read
// index. Its memory does not grow with their number.
type rounds struct {
	wake wake.Signal

	mu sync.Mutex
	// gathering takes the callers that arrive. They cannot share an attempt that
	// has begun, which may miss a write that they have seen.
	gathering *round
	stopped   bool
}

// round is a group of callers.
type round struct {
	opened time.Time
	done   chan struct{}
	index  consensus.Index
	err    error
}

func (r *round) finish(index consensus.Index, err error) {
	r.index, r.err = index, err
	close(r.done)
}

// wait returns the result of an attempt that began after the call.
func (rs *rounds) wait(ctx context.Context) (consensus.Index, error) {
	rs.mu.Lock()
	if rs.stopped {
		rs.mu.Unlock()
		return 0, rpctypes.ErrGRPCStopped
	}
	if rs.gathering == nil {
		rs.gathering = &round{opened: time.Now(), done: make(chan struct{})}
		rs.wake.Raise()
	}
	r := rs.gathering
	rs.mu.Unlock()

	select {
	case <-r.done:
		return r.index, r.err
	case <-ctx.Done():
		return 0, status.FromContextError(ctx.Err()).Err()
	}
}

// run makes attempts while callers wait, until ctx ends.
func (rs *rounds) run(ctx context.Context, cfg BarrierConfig, attempt func(LeaderState) (consensus.Index, error)) {
	var waiting []*round
	for ctx.Err() == nil {
		if waiting = rs.collect(waiting, false); len(waiting) == 0 {
			select {
			case <-rs.wake:
			case <-ctx.Done():
			}
			continue
		}
		state := cfg.Leadership.Current()
		index, err := attempt(state)
		waiting = slices.DeleteFunc(waiting, func(r *round) bool {
			switch {
			case err == nil:
				r.finish(index, nil)
			case time.Since(r.opened) > cfg.Timeout:
				r.finish(0, rpctypes.ErrGRPCTimeout)
			default:
				return false
			}
			return true
		})
		if err != nil {
			select {
			case <-time.After(retryPause):
			case <-state.Context.Done():
			case <-ctx.Done():
			}
		}
	}
	for _, r := range rs.collect(waiting, true) {
		r.finish(0, rpctypes.ErrGRPCStopped)
	}
}

// collect closes the gathering round and adds it to those waiting.
func (rs *rounds) collect(waiting []*round, last bool) []*round {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	rs.stopped = last
	if rs.gathering != nil {
		waiting = append(waiting, rs.gathering)
		rs.gathering = nil
	}
	return waiting
}
