package limit

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"golang.org/x/sync/semaphore"
)

// Queue bounds one resource by making callers wait for it in turn. It is safe
// for concurrent use, and is a prometheus.Collector.
type Queue struct {
	free          *semaphore.Weighted
	held, waiting *Limit
}

// NewQueue returns a queue whose metrics have the limits NAME and NAME_waiting.
func NewQueue(name string, maximum, maxWaiting int64) *Queue {
	return &Queue{free: semaphore.NewWeighted(maximum), held: New(name, maximum), waiting: New(name+"_waiting", maxWaiting)}
}

// Max returns the most that can be acquired.
func (q *Queue) Max() int64 { return q.held.max }

// Waiting returns how many callers wait.
func (q *Queue) Waiting() int64 { return q.waiting.Used() }

// TryAcquire reserves n units if they are free and nobody waits.
func (q *Queue) TryAcquire(n int64) bool {
	acquired := q.free.TryAcquire(n)
	if acquired {
		q.held.used.Add(n)
	}
	return acquired
}

// Acquire waits for n units, which must not exceed Max. If too many callers wait
// already, it returns etcd's "too many requests".
func (q *Queue) Acquire(ctx context.Context, n int64) error {
	if q.TryAcquire(n) {
		return nil
	}
	if !q.waiting.Take(1) {
		return rpctypes.ErrGRPCRequestTooManyRequests
	}
	defer q.waiting.Release(1)
	err := q.free.Acquire(ctx, n)
	if err == nil {
		q.held.used.Add(n)
	}
	return err
}

// Release gives back what was acquired.
func (q *Queue) Release(n int64) {
	q.held.used.Add(-n)
	q.free.Release(n)
}

// Describe implements prometheus.Collector.
func (q *Queue) Describe(descs chan<- *prometheus.Desc) { prometheus.DescribeByCollect(q, descs) }

// Collect implements prometheus.Collector.
func (q *Queue) Collect(series chan<- prometheus.Metric) {
	q.held.Collect(series)
	q.waiting.Collect(series)
}
