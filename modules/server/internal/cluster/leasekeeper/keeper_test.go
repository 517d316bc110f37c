package leasekeeper_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/cluster/leasekeeper"
	"github.com/rungkv/rung/modules/server/internal/cluster/leasekeeper/leasetest"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/lease"
)

func isExpiry(cmd *recordpb.LeaseCommand) bool     { return cmd.GetExpiry() != nil }
func isCheckpoint(cmd *recordpb.LeaseCommand) bool { return cmd.GetCheckpoint() != nil }

// delay withholds the commands that are proposed during d, and returns the first.
func delay(c *leasetest.Cluster, pick func(*recordpb.LeaseCommand) bool, d time.Duration) *recordpb.LeaseCommand {
	leasetest.Set(c, &c.Withhold, pick)
	time.Sleep(d)
	synctest.Wait()
	leasetest.Set(c, &c.Withhold, nil)
	return leasetest.Get(c, &c.Withheld)[0]
}

func TestRenewedLeaseLivesWithoutWrites(t *testing.T) {
	leasetest.Simulate(t, 5*time.Second, func(t *testing.T, c *leasetest.Cluster) {
		c.Grant(1, 10)
		for range 20 {
			time.Sleep(3 * time.Second)
			if ttl := c.Renew(1); ttl != 10 {
				t.Fatalf("renewed for %d seconds, want 10", ttl)
			}
		}
		if n := len(leasetest.Get(c, &c.Applied)); n != 1 {
			t.Errorf("%d commands, want only the grant", n)
		}
		c.WantEndAfter(1, 10*time.Second)
	})
}

func TestNewLeaderGivesFullTimeAndGrace(t *testing.T) {
	leasetest.Simulate(t, 0, func(_ *testing.T, c *leasetest.Cluster) {
		c.Grant(1, 10)
		time.Sleep(9 * time.Second)
		c.Elect(2)
		c.WantEndAfter(1, 10*time.Second+leasetest.Election)
	})
}

func TestLeaseExpiresThoughLeadersKeepChanging(t *testing.T) {
	leasetest.Simulate(t, time.Second, func(t *testing.T, c *leasetest.Cluster) {
		c.Grant(1, 30)
		start := time.Now()
		for i := 0; c.Follower().Table.Exists(1) && i < 100; i++ {
			time.Sleep(1500 * time.Millisecond)
			c.Restart(consensus.ID(1 + i%2))
		}
		if took := time.Since(start); took < 30*time.Second || took > 50*time.Second {
			t.Errorf("a lease of 30s lasted %v", took)
		}
	})
}

func TestRenewalClearsCheckpoint(t *testing.T) {
	leasetest.Simulate(t, 8*time.Second, func(_ *testing.T, c *leasetest.Cluster) {
		c.Grant(1, 10)
		time.Sleep(9 * time.Second)
		c.Restart(2)
		c.Renew(1)
		c.Restart(1)
		c.WantEndAfter(1, 10*time.Second+leasetest.Election)
	})
}

func TestRenewalVoidsCheckpointInFlight(t *testing.T) {
	leasetest.Simulate(t, 8*time.Second, func(t *testing.T, c *leasetest.Cluster) {
		c.Grant(1, 10)
		late := delay(c, isCheckpoint, 9*time.Second)
		c.Renew(1)
		_, err := c.Apply(late)
		c.Must(err)
		c.Restart(2)
		c.WantEndAfter(1, 10*time.Second+leasetest.Election)
	})
}

func TestDecisionsHoldOnlyInTheirTerm(t *testing.T) {
	for _, pick := range []func(*recordpb.LeaseCommand) bool{isExpiry, isCheckpoint} {
		leasetest.Simulate(t, 8*time.Second, func(t *testing.T, c *leasetest.Cluster) {
			c.Grant(1, 10)
			c.Grant(2, 9)
			leasetest.Set(c, &c.Withhold, func(*recordpb.LeaseCommand) bool { return true })
			time.Sleep(9500 * time.Millisecond)
			c.Elect(2)
			leasetest.Set(c, &c.Withhold, nil)
			c.Renew(1)
			c.Renew(2)
			tried := 0
			for _, late := range leasetest.Get(c, &c.Withheld) {
				if pick(late) {
					tried++
					if _, err := c.Apply(late); !errors.Is(err, lease.ErrOtherTerm) {
						t.Errorf("%v: got %v", late, err)
					}
				}
			}
			if tried == 0 {
				t.Fatal("nothing was withheld")
			}
			c.Restart(1)
			c.WantEndAfter(2, 9*time.Second+leasetest.Election)
		})
	}
}

func TestExpirySparesLaterLeaseWithSameID(t *testing.T) {
	leasetest.Simulate(t, 0, func(t *testing.T, c *leasetest.Cluster) {
		c.Grant(1, 10)
		late := delay(c, isExpiry, 10*time.Second)
		_, err := c.Apply(&recordpb.LeaseCommand{Op: &recordpb.LeaseCommand_Revoke{Revoke: &recordpb.LeaseRevoke{Id: 1}}})
		c.Must(err)
		c.Grant(1, 5)
		_, err = c.Apply(late)
		c.Must(err)
		c.WantEndAfter(1, 5*time.Second)
	})
}

func TestRenewalWaitsForDecidedExpiry(t *testing.T) {
	leasetest.Simulate(t, 0, func(t *testing.T, c *leasetest.Cluster) {
		c.Grant(1, 10)
		delay(c, isExpiry, 10*time.Second)
		c.WantAlive(1, true)
		if ttl := c.Renew(1); ttl != 0 {
			t.Errorf("renewed for %d seconds after the expiry was proposed", ttl)
		}
		c.WantAlive(1, false)
	})
}

func TestFailedExpiryIsRepeated(t *testing.T) {
	leasetest.Simulate(t, 0, func(_ *testing.T, c *leasetest.Cluster) {
		c.Grant(1, 10)
		delay(c, isExpiry, 10*time.Second)
		c.WantEndAfter(1, leasekeeper.ExpiryRetry)
	})
}

func TestDeposedLeaderAcknowledgesNothing(t *testing.T) {
	leasetest.Simulate(t, 0, func(t *testing.T, c *leasetest.Cluster) {
		c.Grant(1, 10)
		// The keepers are not told, so the old timers are still there.
		leasetest.Set(c, &c.InBarrier, func() { leasetest.Set(c, &c.Status, consensus.Status{Leader: 2, Term: 2}) })
		if _, err := c.Members[0].Keeper.RenewAsLeader(t.Context(), []int64{1}); !errors.Is(err, leasekeeper.ErrNotLeading) {
			t.Errorf("got %v, want %v", err, leasekeeper.ErrNotLeading)
		}
	})
}

func TestRenewalRidesOutElection(t *testing.T) {
	leasetest.Simulate(t, 0, func(t *testing.T, c *leasetest.Cluster) {
		c.Grant(1, 10)
		c.Elect(0)
		const vacancy = 2005 * time.Millisecond
		start := time.Now()
		time.AfterFunc(vacancy, func() { c.Elect(2) })
		if ttl := c.Renew(1); ttl != 10 || time.Since(start) != vacancy {
			t.Errorf("renewed for %d seconds after %v, want 10 after %v", ttl, time.Since(start), vacancy)
		}

		c.Elect(0)
		if _, err := c.Follower().Keeper.Renew(t.Context(), []int64{1}); !errors.Is(err, rpctypes.ErrGRPCNoLeader) {
			t.Errorf("without a leader: %v", err)
		}
	})
}

func TestDowngradeDropsCheckpoints(t *testing.T) {
	leasetest.Simulate(t, 8*time.Second, func(t *testing.T, c *leasetest.Cluster) {
		c.Grant(1, 10)
		time.Sleep(9 * time.Second)
		leasetest.Set(c, &c.Checkpoints, false)
		c.Write(func(m *leasetest.Member, b backend.Batch) { c.Must(m.Table.Writer().DropCheckpoints(b)) })
		leasetest.Set(c, &c.Applied, nil)
		c.Restart(2)
		c.WantEndAfter(1, 10*time.Second+leasetest.Election)
		if applied := leasetest.Get(c, &c.Applied); len(applied) != 1 {
			t.Errorf("applied %v, want only the expiry", applied)
		}
	})
}

func TestManyLeasesExpireInBoundedRounds(t *testing.T) {
	leasetest.Simulate(t, 0, func(t *testing.T, c *leasetest.Cluster) {
		const leases = 2000
		for i := range int64(leases) {
			c.Grant(i+1, 10)
		}
		time.Sleep(10*time.Second + leasekeeper.RoundPause/2)
		if left := c.Follower().Table.Len(); left != leases-leasekeeper.RoundSize {
			t.Errorf("%d leases left after one round, want %d", left, leases-leasekeeper.RoundSize)
		}
		time.Sleep(leases / leasekeeper.RoundSize * leasekeeper.RoundPause)
		if left := c.Follower().Table.Len(); left != 0 {
			t.Errorf("%d leases never expired", left)
		}
	})
}

func TestMalformedCallsAreRefused(t *testing.T) {
	leasetest.Simulate(t, 0, func(t *testing.T, c *leasetest.Cluster) {
		for _, request := range [][]byte{nil, {9}, {byte(leasekeeper.AskRenewal), 1, 2}} {
			if _, err := c.Follower().Call(t.Context(), 1, request); !errors.Is(err, leasekeeper.ErrMalformed) {
				t.Errorf("%v: got %v", request, err)
			}
		}
	})
}
