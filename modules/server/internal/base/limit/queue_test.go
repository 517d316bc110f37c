package limit_test

import (
	"errors"
	"testing"
	"testing/synctest"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/rungkv/rung/modules/server/internal/base/limit"
)

func TestAQueueServesInTurnAndRefusesTheRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, waited := limit.NewQueue("reads", 10, 1), make(chan error, 1)
		if !q.TryAcquire(6) {
			t.Fatal("an empty queue refused")
		}
		go func() { waited <- q.Acquire(t.Context(), 5) }()
		synctest.Wait()
		if err := q.Acquire(t.Context(), 1); len(waited) > 0 || !errors.Is(err, rpctypes.ErrGRPCRequestTooManyRequests) {
			t.Errorf("the caller behind the waiting one got %v", err)
		}
		q.Release(6)
		if err := <-waited; err != nil || q.Waiting() != 0 || q.TryAcquire(6) {
			t.Errorf("the wait gave %v, and %d wait", err, q.Waiting())
		}
	})
}
