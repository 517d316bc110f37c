package leasekeeper_test

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rungkv/rung/modules/server/internal/cluster/leasekeeper"
	"github.com/rungkv/rung/modules/server/internal/cluster/leasekeeper/leasetest"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
)

// A member of an earlier release, or a stream behind a pause, gets its renewal
// through only when the leader is free again.
func TestARenewalThatWasHeldUpStillCounts(t *testing.T) {
	for _, busy := range []time.Duration{5 * time.Second, 20 * time.Second} {
		leasetest.Simulate(t, 0, func(t *testing.T, c *leasetest.Cluster) {
			c.Grant(1, 3)
			c.KeepApplyBusy(busy)
			time.Sleep(busy + leasetest.Election/2)
			if ttl := c.Renew(1); ttl != 3 {
				t.Fatalf("after %v the lease was renewed for %d seconds, want 3", busy, ttl)
			}
			c.WantEndAfter(1, 3*time.Second)
		})
	}
}

func TestAPromptRenewalDefersWhatNeedsTheLog(t *testing.T) {
	leasetest.Simulate(t, 8*time.Second, func(t *testing.T, c *leasetest.Cluster) {
		const checkpointed, expiring, plain, revokedHere, unknown = 1, 2, 3, 4, 5
		c.Grant(checkpointed, 20)
		c.Grant(expiring, 7)
		leasetest.Set(c, &c.Withhold, func(cmd *recordpb.LeaseCommand) bool { return cmd.GetExpiry() != nil })
		time.Sleep(8500 * time.Millisecond)
		c.Grant(plain, 10)
		c.Grant(revokedHere, 10)
		c.RevokeOn(c.Follower(), revokedHere)
		expect := func(ofUnknown leasekeeper.TTL) {
			t.Helper()
			deferred := leasekeeper.Deferred
			want := []leasekeeper.TTL{deferred, deferred, {Granted: 10, Left: 10}, deferred, ofUnknown}
			got, err := c.Follower().Keeper.RenewPromptly(t.Context(), []int64{checkpointed, expiring, plain, revokedHere, unknown})
			if err != nil || !slices.Equal(got, want) {
				t.Errorf("got %v, %v; want %v", got, err, want)
			}
		}
		expect(leasekeeper.TTL{})
		c.KeepApplyBusy(time.Second)
		expect(leasekeeper.Deferred)
	})
}

func TestANewLeaderRenewsNothingBeforeItHasApplied(t *testing.T) {
	leasetest.Simulate(t, 0, func(t *testing.T, c *leasetest.Cluster) {
		const busy = 5 * time.Second
		c.Grant(1, 3)
		c.KeepApplyBusy(busy)
		c.Elect(2)
		began := time.Now()
		ttls, err := c.Follower().Keeper.RenewPromptly(t.Context(), []int64{1})
		if err != nil || ttls[0].Granted != 3 || time.Since(began) < busy {
			t.Errorf("got %v, %v after %v", ttls, err, time.Since(began))
		}
	})
}

func TestARenewalOutlivesTheCallerWhoseTripItShares(t *testing.T) {
	leasetest.Simulate(t, 0, func(t *testing.T, c *leasetest.Cluster) {
		c.Grant(1, 10)
		c.KeepApplyBusy(time.Second)
		leaving, leave := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer leave()
		for range 2 { // the second waits for the first, and makes the next trip
			go func() { _, _ = c.Follower().Keeper.RenewPromptly(leaving, []int64{1}) }()
			synctest.Wait()
		}
		if got, err := c.Follower().Keeper.RenewPromptly(t.Context(), []int64{1}); err != nil || got[0].Granted != 10 {
			t.Errorf("got %v, %v", got, err)
		}
	})
}
