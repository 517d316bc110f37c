package proposer

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/base/wake"
)

// BarrierConfig is what a Barrier needs.
type BarrierConfig struct {
	Self       consensus.ID
	Leadership *Leadership
	// Transport carries an empty request to the leader, and its read index back
	// as eight big-endian bytes.
	Transport consensus.Transport
	// Applied waits until the local state has reached an index.
	Applied func(context.Context, consensus.Index) error

	// Attempt bounds one try, and Timeout all the tries for one reader.
	Attempt, Timeout time.Duration
}

// Indexer is the part of a consensus node that confirms its leadership.
type Indexer interface {
	ReadIndex(ctx context.Context) (consensus.Index, error)
}

// Barrier brings the local state up to date before a read.
type Barrier struct {
	cfg  BarrierConfig
	wake wake.Signal

	mu sync.Mutex
	// gathering takes the readers that arrive. They cannot share an attempt
	// that has begun, which may miss a write that they have seen.
	gathering *round
	stopped   bool
}

// round is a group of readers.
type round struct {
	opened time.Time
	done   chan struct{}
	err    error
}

func (r *round) finish(err error) {
	r.err = err
	close(r.done)
}

// NewBarrier returns a barrier that holds readers until it is run.
func NewBarrier(cfg BarrierConfig) *Barrier {
	return &Barrier{cfg: cfg, wake: wake.NewSignal()}
}

// Wait returns once the local state holds every write that was acknowledged,
// by any member, before the call. Errors are gRPC statuses.
func (b *Barrier) Wait(ctx context.Context) error {
	b.mu.Lock()
	if b.stopped {
		b.mu.Unlock()
		return rpctypes.ErrGRPCStopped
	}
	if b.gathering == nil {
		b.gathering = &round{opened: time.Now(), done: make(chan struct{})}
		b.wake.Raise()
	}
	r := b.gathering
	b.mu.Unlock()

	select {
	case <-r.done:
		return r.err
	case <-ctx.Done():
		return status.FromContextError(ctx.Err()).Err()
	}
}

// Run serves readers, and other members while this one leads, until ctx ends.
func (b *Barrier) Run(ctx context.Context, node Indexer) {
	defer b.cfg.Transport.Serve(consensus.Handler{Call: func(ctx context.Context, _ consensus.ID, _ []byte) ([]byte, error) {
		index, err := node.ReadIndex(ctx)
		return binary.BigEndian.AppendUint64(nil, uint64(index)), err
	}})()

	var waiting []*round
	for ctx.Err() == nil {
		if waiting = b.collect(waiting, false); len(waiting) == 0 {
			select {
			case <-b.wake:
			case <-ctx.Done():
			}
			continue
		}
		reign := b.cfg.Leadership.Reign()
		err := b.attempt(ctx, node, reign)
		waiting = slices.DeleteFunc(waiting, func(r *round) bool {
			switch {
			case err == nil:
				r.finish(nil)
			case time.Since(r.opened) > b.cfg.Timeout:
				r.finish(rpctypes.ErrGRPCTimeout)
			default:
				return false
			}
			return true
		})
		if err != nil {
			select {
			case <-time.After(retryPause):
			case <-reign.Context.Done():
			case <-ctx.Done():
			}
		}
	}
	for _, r := range b.collect(waiting, true) {
		r.finish(rpctypes.ErrGRPCStopped)
	}
}

// collect closes the gathering round and adds it to those waiting.
func (b *Barrier) collect(waiting []*round, last bool) []*round {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.stopped = last
	if b.gathering != nil {
		waiting = append(waiting, b.gathering)
		b.gathering = nil
	}
	return waiting
}

func (b *Barrier) attempt(ctx context.Context, node Indexer, reign Reign) error {
	asking, cancel := context.WithTimeout(reign.Context, b.cfg.Attempt)
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	index, err := b.readIndex(asking, node, reign.Leader)
	if err != nil {
		return err
	}
	// A member that lags steadily must keep this index: a newer one would move
	// away as fast as it is approached.
	applying, cancel := context.WithTimeout(ctx, b.cfg.Timeout)
	defer cancel()
	return b.cfg.Applied(applying, index)
}

func (b *Barrier) readIndex(ctx context.Context, node Indexer, leader consensus.ID) (consensus.Index, error) {
	switch leader {
	case 0:
		<-ctx.Done()
		return 0, ctx.Err()
	case b.cfg.Self:
		return node.ReadIndex(ctx)
	}
	reply, err := b.cfg.Transport.Call(ctx, leader, nil)
	if err != nil {
		return 0, err
	}
	if len(reply) != 8 {
		return 0, errors.New("the leader's read index is malformed")
	}
	return consensus.Index(binary.BigEndian.Uint64(reply)), nil
}
