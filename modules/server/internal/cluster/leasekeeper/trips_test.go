package leasekeeper

import (
	"context"
	"reflect"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestCallersShareOnlyATripThatHasNotBegun(t *testing.T) {
	for _, length := range []time.Duration{tripPatience / 2, time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			var (
				ts      trips
				callers sync.WaitGroup
			)
			began, made := time.Now(), make(chan []int64, 3)
			try := func(_ context.Context, ids []int64) (ttls []TTL, ok bool) {
				if waited := time.Since(began); waited > tripPatience {
					t.Errorf("the trip of %v began after %v", ids, waited)
				}
				made <- ids
				time.Sleep(length)
				for _, id := range ids {
					ttls = append(ttls, TTL{Granted: id})
				}
				return ttls, true
			}
			for _, ids := range [][]int64{{1}, {2, 3}, {4}} {
				callers.Go(func() {
					if ttls, ok := ts.share(t.Context(), ids, try); !ok || len(ttls) != len(ids) || ttls[0].Granted != ids[0] {
						t.Errorf("%v got %v, %v", ids, ttls, ok)
					}
				})
				synctest.Wait()
			}
			callers.Wait()
			if got := [][]int64{<-made, <-made}; !reflect.DeepEqual(got, [][]int64{{1}, {2, 3, 4}}) || len(made) > 0 {
				t.Errorf("the trips were %v and %d more", got, len(made))
			}
		})
	}
}
