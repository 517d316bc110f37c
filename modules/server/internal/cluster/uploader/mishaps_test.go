package uploader

import (
	"context"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rungkv/rung/modules/server/internal/base/objectstore"
	"github.com/rungkv/rung/modules/server/internal/cluster/timeline"
	"github.com/rungkv/rung/modules/server/internal/state/statetest"
)

func TestATimeThatAClockHasShownTwiceIsRefused(t *testing.T) {
	offset := time.Duration(0)
	run(t, 1, func(cfg *Config) { cfg.Host.ClockOffset = offset }, func(t *testing.T, c *cluster) {
		c.put("old")
		c.settle()
		offset = 24 * time.Hour
		c.start(c.leader)
		c.wait(2 * time.Minute)
		offset = 0
		c.start(c.leader)
		c.wait(time.Hour)
		c.put("new", "newer")
		c.settle()
		c.expectTimelines(2, "clock is behind")
		c.expectRefusal(timeline.Target{Time: time.Now(), OrEnd: true}, "shown that time twice")
	})
}

func TestATimeThatNoJournalHasIsRefused(t *testing.T) {
	run(t, 1, nil, func(t *testing.T, c *cluster) {
		c.store.down()
		c.put("a", "b", "c")
		c.wait(20 * time.Minute)
		at := time.Now()
		c.wait(20 * time.Minute)
		c.put("mistake")
		c.start(c.leader)
		c.store.set(nil)
		c.settle()
		c.expectTimelines(1, "")
		c.expectProblem("")
		c.expectRefusal(timeline.Target{Time: at, OrEnd: true}, "--to-revision one from 1 to 5")
		if point, err := c.backup().Find(t.Context(), c.timelines(), timeline.Target{Revision: 3}); err != nil || !point.Incomplete {
			t.Fatalf("got %+v, %v", point, err)
		}
	})
}

func TestATimeDoesNotGiveTheOtherCluster(t *testing.T) {
	run(t, 1, nil, func(t *testing.T, c *cluster) {
		c.put("production")
		other := c.beside()
		c.put("production")
		c.settle()
		at := time.Now()
		c.leader.stop()
		other.put("test")
		other.wait(2 * time.Minute)
		c.expectRefusal(timeline.Target{}, "two clusters")
		c.expectRefusal(timeline.Target{Time: at, OrEnd: true}, "two clusters")
	})
}

type slowStore struct {
	objectstore.Store
	slow *atomic.Bool
}

func (s slowStore) Create(ctx context.Context, name string, data []byte) error {
	if s.slow.Load() {
		time.Sleep(300 * time.Millisecond)
	}
	return s.Store.Create(ctx, name, data)
}

func TestAKeyMayChangeDuringAnUpload(t *testing.T) {
	failed := 0
	for phase := range 5 {
		var slow atomic.Bool
		run(t, 1, func(cfg *Config) { cfg.Store = slowStore{cfg.Store, &slow} }, func(t *testing.T, c *cluster) {
			c.leader.fileBytes = 1 << 20
			slow.Store(true)
			// A new term shifts the uploads against the readings of the key file.
			c.wait(time.Duration(phase)*100*time.Millisecond + 10*time.Millisecond)
			c.elect(c.leader)
			for i := range 60 {
				if i == 15 {
					addKey(t, c.keyFile)
				}
				c.put("k")
				c.wait(200 * time.Millisecond)
			}
			c.wait(10 * time.Minute)
			both, _ := os.ReadFile(c.keyFile)
			check(t, os.WriteFile(c.keyFile, both[:len(both)/2], 0o600))
			c.wait(10 * time.Minute)
			c.expectProblem("")
			if _, err := c.restore(timeline.Target{}); err != nil {
				failed++
				t.Log(phase, err)
			}
		})
	}
	if failed > 0 {
		t.Fatalf("%d of 5 cannot be restored with the new key", failed)
	}
}

func TestChecksGoOnAfterTheStoreIsEmptied(t *testing.T) {
	run(t, 1, func(cfg *Config) { cfg.CheckInterval = time.Hour }, func(t *testing.T, c *cluster) {
		c.put("a")
		c.wait(4 * time.Hour)
		check(t, c.store.Delete(t.Context(), c.store.Names()))
		c.put("b")
		c.wait(time.Hour)
		c.start(c.leader)
		c.wait(2 * time.Hour)
		c.expectProblem("")
		if since := time.Since(c.leader.Status().Check.Time); since > 2*time.Hour {
			t.Fatalf("the last check was %v ago", since)
		}
	})
}

func TestAShorterRetentionMakesRoomInAFullStore(t *testing.T) {
	retention := 2 * time.Hour
	run(t, 1, func(cfg *Config) { cfg.Retention = retention }, func(t *testing.T, c *cluster) {
		for range 21 {
			c.put("k")
			c.wait(10 * time.Minute)
		}
		full := len(c.store.Names())
		c.store.set(func(_ string, landed bool) error {
			if !landed && len(c.store.Names()) >= full {
				return errDown
			}
			return nil
		})
		c.put("k")
		c.wait(10 * time.Minute)
		retention = time.Minute
		c.start(c.leader)
		c.wait(time.Hour)
		if s := c.leader.Status(); len(s.Problems) > 0 {
			t.Fatalf("%d files of %d remain, with snapshots %v: %v", len(c.store.Names()), full, c.timelines()[0].Snapshots, s.Problems)
		}
	})
}

func TestRetentionGoesOnOnceChecksAreOff(t *testing.T) {
	interval := time.Hour
	run(t, 1, func(cfg *Config) { cfg.CheckInterval, cfg.Retention = interval, 2*time.Hour }, func(t *testing.T, c *cluster) {
		for range 3 {
			c.put("k")
			c.settle()
		}
		damages["is altered"](c, c.files("/segments/")[2])
		c.wait(time.Hour + 5*time.Minute)
		c.expectTimelines(2, "check failed")
		interval = 0
		c.start(c.leader)
		for range 4 {
			c.put("k")
			c.wait(time.Hour)
		}
		if all := c.timelines(); len(all) > 1 {
			t.Fatalf("%d timelines, and the last has %d snapshots", len(all), len(all[1].Snapshots))
		}
	})
}

func TestACopyDoesNotPruneTheOriginal(t *testing.T) {
	run(t, 1, func(cfg *Config) { cfg.Retention = 7 * 24 * time.Hour }, func(t *testing.T, c *cluster) {
		for range 3 {
			c.put("k")
			c.compact()
			c.wait(20 * time.Minute)
			addKey(t, c.keyFile) // for a snapshot
			c.settle()
		}
		c.wait(time.Hour)
		before := c.timelines()[0]
		m := &member{Member: statetest.Found(t, c.leader.Members.ClusterVersion()), id: 1}
		for range 10 {
			m.Apply(statetest.Put("k", "v"))
		}
		m.Jump(1e12)
		twin := &cluster{t: t, store: c.store, keyFile: c.keyFile, founder: c.founder, members: []*member{m}, adjust: func(cfg *Config) { cfg.Retention = 30 * time.Minute }}
		twin.start(m)
		t.Cleanup(func() { m.stop() })
		twin.elect(m)
		c.wait(6 * time.Minute)
		if after := c.timelines()[0]; len(after.Snapshots) < len(before.Snapshots) {
			t.Fatalf("the running original had the snapshots %v, and has %v", before.Snapshots, after.Snapshots)
		}
	})
}

// refusing is a store whose credentials are wrong.
type refusing struct{ objectstore.Store }

func (refusing) List(context.Context, string) ([]objectstore.Entry, error) { return nil, errDown }

func TestAFollowerThatCouldNotUploadSaysSo(t *testing.T) {
	run(t, 2, func(cfg *Config) {
		if cfg.Self == 2 {
			cfg.Store = refusing{cfg.Store}
		}
	}, func(t *testing.T, c *cluster) {
		if leader, follower := c.leader.Status().MemberProblem, c.members[1].Status().MemberProblem; leader != "" || follower == "" {
			t.Fatalf("the leader says %q, and the follower %q", leader, follower)
		}
	})
}

func TestAReplacedLeadersLastUploadIsNoOtherCluster(t *testing.T) {
	run(t, 2, func(cfg *Config) { cfg.Host.ClockOffset = -time.Duration(cfg.Self) * time.Hour }, func(t *testing.T, c *cluster) {
		former := c.leader
		c.leader, c.term = c.members[1], c.term+1
		c.leader.cfg.Leadership.OnLeader(c.leader.id, c.term)
		c.settle()
		c.put("k")
		former.cfg.Leadership.OnLeader(c.leader.id, c.term)
		c.wait(pruneInterval + lookInterval)
		if all := c.timelines(); len(all) != 2 || all[0].End.Revision <= all[1].Start.Revision {
			t.Fatalf("the former leader has uploaded nothing late: %+v", all)
		}
		c.expectProblem("")
		c.expectEnd(0)
	})
}
