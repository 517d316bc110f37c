package lease

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
)

// simulate runs a test on a settled cluster, under a clock that is simulated.
func simulate(t *testing.T, checkpointInterval time.Duration, test func(*testing.T, *cluster)) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t, checkpointInterval)
		time.Sleep(time.Second)
		test(t, c)
	})
}

func isExpiry(cmd *recordpb.LeaseCommand) bool     { return cmd.GetExpiry() != nil }
func isCheckpoint(cmd *recordpb.LeaseCommand) bool { return cmd.GetCheckpoint() != nil }

// delay withholds the commands that are proposed during d, and returns the first.
func (c *cluster) delay(pick func(*recordpb.LeaseCommand) bool, d time.Duration) *recordpb.LeaseCommand {
	set(c, &c.withhold, pick)
	time.Sleep(d)
	synctest.Wait()
	set(c, &c.withhold, nil)
	return locked(c, &c.withheld)[0]
}

func TestRenewedLeaseLivesWithoutWrites(t *testing.T) {
	simulate(t, 5*time.Second, func(t *testing.T, c *cluster) {
		c.grant(1, 10)
		for range 20 {
			time.Sleep(3 * time.Second)
			if ttl := c.renew(1); ttl != 10 {
				t.Fatalf("renewed for %d seconds, want 10", ttl)
			}
		}
		if n := len(locked(c, &c.applied)); n != 1 {
			t.Errorf("%d commands, want only the grant", n)
		}
		c.wantEndAfter(1, 10*time.Second)
	})
}

func TestNewLeaderGivesFullTimeAndGrace(t *testing.T) {
	simulate(t, 0, func(_ *testing.T, c *cluster) {
		c.grant(1, 10)
		time.Sleep(9 * time.Second)
		c.elect(2)
		c.wantEndAfter(1, 10*time.Second+election)
	})
}

func TestLeaseExpiresThoughLeadersKeepChanging(t *testing.T) {
	simulate(t, time.Second, func(t *testing.T, c *cluster) {
		c.grant(1, 30)
		start := time.Now()
		for i := 0; c.follower().table.Exists(1) && i < 100; i++ {
			time.Sleep(1500 * time.Millisecond)
			c.restart(consensus.ID(1 + i%2))
		}
		if took := time.Since(start); took < 30*time.Second || took > 50*time.Second {
			t.Errorf("a lease of 30s lasted %v", took)
		}
	})
}

func TestRenewalClearsCheckpoint(t *testing.T) {
	simulate(t, 8*time.Second, func(_ *testing.T, c *cluster) {
		c.grant(1, 10)
		time.Sleep(9 * time.Second)
		c.restart(2)
		c.renew(1)
		c.restart(1)
		c.wantEndAfter(1, 10*time.Second+election)
	})
}

func TestRenewalVoidsCheckpointInFlight(t *testing.T) {
	simulate(t, 8*time.Second, func(t *testing.T, c *cluster) {
		c.grant(1, 10)
		late := c.delay(isCheckpoint, 9*time.Second)
		c.renew(1)
		_, err := c.apply(late)
		must(t, err)
		c.restart(2)
		c.wantEndAfter(1, 10*time.Second+election)
	})
}

func TestDecisionsHoldOnlyInTheirTerm(t *testing.T) {
	for _, pick := range []func(*recordpb.LeaseCommand) bool{isExpiry, isCheckpoint} {
		simulate(t, 8*time.Second, func(t *testing.T, c *cluster) {
			c.grant(1, 10)
			c.grant(2, 9)
			set(c, &c.withhold, func(*recordpb.LeaseCommand) bool { return true })
			time.Sleep(9500 * time.Millisecond)
			c.elect(2)
			set(c, &c.withhold, nil)
			c.renew(1)
			c.renew(2)
			tried := 0
			for _, late := range locked(c, &c.withheld) {
				if pick(late) {
					tried++
					if _, err := c.apply(late); !errors.Is(err, errOtherTerm) {
						t.Errorf("%v: got %v", late, err)
					}
				}
			}
			if tried == 0 {
				t.Fatal("nothing was withheld")
			}
			c.restart(1)
			c.wantEndAfter(2, 9*time.Second+election)
		})
	}
}

func TestExpirySparesLaterLeaseWithSameID(t *testing.T) {
	simulate(t, 0, func(t *testing.T, c *cluster) {
		c.grant(1, 10)
		late := c.delay(isExpiry, 10*time.Second)
		_, err := c.follower().LeaseRevoke(t.Context(), &pb.LeaseRevokeRequest{ID: 1})
		must(t, err)
		c.grant(1, 5)
		_, err = c.apply(late)
		must(t, err)
		c.wantEndAfter(1, 5*time.Second)
	})
}

func TestRenewalWaitsForDecidedExpiry(t *testing.T) {
	simulate(t, 0, func(t *testing.T, c *cluster) {
		c.grant(1, 10)
		c.delay(isExpiry, 10*time.Second)
		c.wantAlive(1, true)
		if ttl := c.renew(1); ttl != 0 {
			t.Errorf("renewed for %d seconds after the expiry was proposed", ttl)
		}
		c.wantAlive(1, false)
	})
}

func TestFailedExpiryIsRepeated(t *testing.T) {
	simulate(t, 0, func(_ *testing.T, c *cluster) {
		c.grant(1, 10)
		c.delay(isExpiry, 10*time.Second)
		c.wantEndAfter(1, expiryRetry)
	})
}

func TestDeposedLeaderAcknowledgesNothing(t *testing.T) {
	simulate(t, 0, func(t *testing.T, c *cluster) {
		c.grant(1, 10)
		// The keepers are not told, so the old timers are still there.
		set(c, &c.inBarrier, func() { set(c, &c.status, consensus.Status{Leader: 2, Term: 2}) })
		if _, err := c.members[0].keeper.answer(t.Context(), askRenewal, []int64{1}); !errors.Is(err, errNotLeading) {
			t.Errorf("got %v, want %v", err, errNotLeading)
		}
	})
}

func TestRenewalRidesOutElection(t *testing.T) {
	simulate(t, 0, func(t *testing.T, c *cluster) {
		c.grant(1, 10)
		c.elect(0)
		const vacancy = 2005 * time.Millisecond
		start := time.Now()
		time.AfterFunc(vacancy, func() { c.elect(2) })
		if ttl := c.renew(1); ttl != 10 || time.Since(start) != vacancy {
			t.Errorf("renewed for %d seconds after %v, want 10 after %v", ttl, time.Since(start), vacancy)
		}

		c.elect(0)
		if _, err := c.follower().keeper.ask(t.Context(), askRenewal, []int64{1}); !errors.Is(err, rpctypes.ErrGRPCNoLeader) {
			t.Errorf("without a leader: %v", err)
		}
	})
}

func TestDowngradeDropsCheckpoints(t *testing.T) {
	simulate(t, 8*time.Second, func(t *testing.T, c *cluster) {
		c.grant(1, 10)
		time.Sleep(9 * time.Second)
		set(c, &c.checkpoints, false)
		c.write(func(m *member, b backend.Batch) { must(t, m.table.DropCheckpoints(b)) })
		set(c, &c.applied, nil)
		c.restart(2)
		c.wantEndAfter(1, 10*time.Second+election)
		if applied := locked(c, &c.applied); len(applied) != 1 {
			t.Errorf("applied %v, want only the expiry", applied)
		}
	})
}

func TestManyLeasesExpireInBoundedRounds(t *testing.T) {
	simulate(t, 0, func(t *testing.T, c *cluster) {
		const leases = 2000
		for range leases {
			c.grant(0, 10)
		}
		time.Sleep(10*time.Second + roundPause/2)
		if left := c.follower().table.Len(); left != leases-roundSize {
			t.Errorf("%d leases left after one round, want %d", left, leases-roundSize)
		}
		time.Sleep(leases / roundSize * roundPause)
		if left := c.follower().table.Len(); left != 0 {
			t.Errorf("%d leases never expired", left)
		}
	})
}

func TestMalformedCallsAreRefused(t *testing.T) {
	simulate(t, 0, func(t *testing.T, c *cluster) {
		for _, request := range [][]byte{nil, {9}, {byte(askRenewal), 1, 2}} {
			if _, err := c.follower().Call(t.Context(), 1, request); !errors.Is(err, errMalformed) {
				t.Errorf("%v: got %v", request, err)
			}
		}
	})
}
