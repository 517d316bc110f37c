package leaseservice

import (
	"slices"
	"testing"
	"time"

	"github.com/rungkv/rung/modules/server/internal/cluster/leasekeeper/leasetest"
)

// Lease 1 is kept alive, lease 2 is abandoned, and lease 3 does not exist.
func TestRenewalsGetPastABusyApply(t *testing.T) {
	leasetest.Simulate(t, 0, func(t *testing.T, c *leasetest.Cluster) {
		c.Grant(1, 2)
		c.Grant(2, 2)
		c.KeepApplyBusy(6 * time.Second)
		stream, ended := newStream(t.Context(), 3), make(chan error)
		go func() { ended <- serve(c, c.Follower(), 0).LeaseKeepAlive(stream) }()
		for range 5 {
			stream.requests <- 1
			time.Sleep(time.Second)
		}
		stream.requests <- 1
		close(stream.requests)
		c.Must(<-ended)
		// The answer about lease 3 waits for apply, and the others overtake it.
		if want := []int64{2, 2, 2, 2, 2, 2, 0}; !slices.Equal(stream.ttls, want) {
			t.Errorf("the stream answered %v, want %v", stream.ttls, want)
		}
		time.Sleep(leasetest.Election + 50*time.Millisecond)
		c.WantAlive(1, true)
		c.WantAlive(2, false)
	})
}

func TestRenewalsReachALeaderThatPredatesPromptOnes(t *testing.T) {
	leasetest.Simulate(t, 0, func(t *testing.T, c *leasetest.Cluster) {
		c.Grant(1, 10)
		leasetest.Set(c, &c.Predates, true)
		stream := newStream(t.Context(), 1, 2)
		close(stream.requests)
		c.Must(serve(c, c.Follower(), 0).LeaseKeepAlive(stream))
		if want := []int64{10, 0}; !slices.Equal(stream.ttls, want) {
			t.Errorf("the stream answered %v, want %v", stream.ttls, want)
		}
	})
}
