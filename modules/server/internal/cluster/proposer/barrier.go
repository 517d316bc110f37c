package proposer

import (
	"context"
	"encoding/binary"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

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
	cfg BarrierConfig
	// readers wait for a read index and then for apply. confirmers wait only for
	// the index, and so get through while apply is busy.
	readers, confirmers rounds
	// applyingSince is when the readers began to wait for apply, if they are waiting.
	applyingSince atomic.Pointer[time.Time]
	slow, failed  prometheus.Counter
}

// NewBarrier returns a barrier that holds readers until it is run.
func NewBarrier(cfg BarrierConfig) *Barrier {
	return &Barrier{
		cfg: cfg, readers: rounds{wake: wake.NewSignal()}, confirmers: rounds{wake: wake.NewSignal()},
		slow:   prometheus.NewCounter(prometheus.CounterOpts{Name: "etcd_server_slow_read_indexes_total", Help: "Requests for a read index that timed out."}),
		failed: prometheus.NewCounter(prometheus.CounterOpts{Name: "etcd_server_read_indexes_failed_total", Help: "Requests for a read index that failed otherwise."}),
	}
}

// Collectors returns the barrier's metrics, for the caller to register.
func (b *Barrier) Collectors() []prometheus.Collector {
	return []prometheus.Collector{b.slow, b.failed}
}

// Wait returns once the local state holds every write that was acknowledged,
// by any member, before the call. Errors are gRPC statuses.
func (b *Barrier) Wait(ctx context.Context) error {
	_, err := b.readers.wait(ctx)
	return err
}

// Confirm is Wait for a caller that must not queue behind a busy apply. It returns
// the leader's read index, confirmed by a majority after the call began, and
// reports whether the local state reached it within the given time.
func (b *Barrier) Confirm(ctx context.Context, patience time.Duration) (index consensus.Index, applied bool, err error) {
	if since := b.applyingSince.Load(); since == nil || time.Since(*since) < patience {
		patient, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		if index, err = b.readers.wait(patient); err == nil {
			return index, true, nil
		}
	}
	index, err = b.confirmers.wait(ctx)
	return index, false, err
}

// Run serves readers, and other members while this one leads, until ctx ends.
func (b *Barrier) Run(ctx context.Context, node Indexer) {
	defer b.cfg.Transport.Serve(consensus.Handler{Call: func(ctx context.Context, _ consensus.ID, _ []byte) ([]byte, error) {
		index, err := node.ReadIndex(ctx)
		return binary.BigEndian.AppendUint64(nil, uint64(index)), err
	}})()

	confirm := func(state LeaderState) (consensus.Index, error) {
		asking, cancel := context.WithTimeout(state.Context, b.cfg.Attempt)
		defer cancel()
		defer context.AfterFunc(ctx, cancel)()
		index, err := b.readIndex(asking, node, state.Leader)
		if errors.Is(err, context.DeadlineExceeded) {
			b.slow.Inc()
		} else if err != nil {
			b.failed.Inc()
		}
		return index, err
	}
	var confirming sync.WaitGroup
	defer confirming.Wait()
	confirming.Go(func() { b.confirmers.run(ctx, b.cfg, confirm) })

	b.readers.run(ctx, b.cfg, func(state LeaderState) (consensus.Index, error) {
		index, err := confirm(state)
		if err != nil {
			return 0, err
		}
		b.applyingSince.Store(new(time.Now()))
		defer b.applyingSince.Store(nil)
		// A member that lags steadily must keep this index: a newer one would move
		// away as fast as it is approached.
		applying, cancel := context.WithTimeout(ctx, b.cfg.Timeout)
		defer cancel()
		return index, b.cfg.Applied(applying, index)
	})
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
