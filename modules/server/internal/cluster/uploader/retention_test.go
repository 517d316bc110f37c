package uploader

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rungkv/rung/modules/server/internal/state/statetest"
)

func TestRetentionIgnoresTheWallClock(t *testing.T) {
	var offset time.Duration
	run(t, 1, func(cfg *Config) { cfg.Retention, cfg.Host.ClockOffset = time.Hour, offset }, func(t *testing.T, c *cluster) {
		work := func(hours time.Duration) {
			for range 6 * hours {
				c.put("k")
				c.wait(10 * time.Minute)
				c.expectWhole()
			}
		}
		expectKept := func() {
			t.Helper()
			var oldest int64
			for _, found := range slices.Backward(c.timelines()) {
				oldest = found.Oldest.Revision
			}
			// One revision is ten minutes.
			if kept := c.leader.Keys.Revision() - oldest; kept < 5 || kept > 14 || c.leader.Status().Oldest.Revision != oldest {
				t.Fatalf("%d revisions are kept from %d on, and the status is %+v", kept, oldest, c.leader.Status())
			}
		}
		work(3)
		expectKept()
		offset = 10 * 365 * 24 * time.Hour
		c.start(c.leader)
		c.put("k")
		c.wait(10 * time.Minute)
		expectKept()

		offset = 0
		c.start(c.leader)
		c.wait(10 * time.Minute)
		c.expectTimelines(2, "clock is behind")
		expectKept()
		work(2)
		c.expectTimelines(1, "clock is behind")
		expectKept()

		// Nor does an outage use the retention up.
		c.store.down()
		c.put("k")
		c.wait(5 * time.Hour)
		c.store.set(nil)
		c.wait(10 * time.Minute)
		expectKept()
	})
}

func TestAnUnfinishedSnapshotIsDeleted(t *testing.T) {
	run(t, 2, nil, func(t *testing.T, c *cluster) {
		c.apply(statetest.Put("a", strings.Repeat("x", 300)), statetest.Put("b", strings.Repeat("x", 300)))
		c.store.set(func(name string, _ bool) error {
			if strings.Contains(name, "/snapshots/") {
				return errDown
			}
			return nil
		})
		addKey(t, c.keyFile)
		c.wait(time.Minute)
		c.expectProblem("cannot upload a snapshot")
		c.store.set(nil)
		c.elect(c.members[1])
		c.settle()
		if parts := c.files("/parts/"); len(parts) != 1+3 {
			t.Fatalf("the parts are %q", parts)
		}
		c.expectEnd(1)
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
