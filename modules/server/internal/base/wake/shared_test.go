package wake

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
)

func TestCallersShareOnlyARequestThatBeginsAfterThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			f       Shared[int64]
			fetched atomic.Int64
			readers sync.WaitGroup
		)
		answer := make(chan struct{})
		read := func(ctx context.Context, want int64) {
			readers.Go(func() {
				got, _ := f.Do(ctx, func() (int64, error) {
					n := fetched.Add(1)
					<-answer
					return n, nil
				})
				if got != want {
					t.Errorf("a reader got fetch %d, and not %d", got, want)
				}
			})
			synctest.Wait()
		}
		read(t.Context(), 1)
		// The reader that opens a group may leave before its turn.
		impatient, leave := context.WithCancel(t.Context())
		read(impatient, 0)
		leave()
		synctest.Wait()
		for range 10 {
			read(t.Context(), 2)
		}
		close(answer)
		readers.Wait()
		read(t.Context(), 3)
		readers.Wait()
	})
}
