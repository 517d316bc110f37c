package uploader

import (
	"sync/atomic"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/server/internal/cluster/timeline"
	"github.com/rungkv/rung/modules/server/internal/state/alarm"
)

func TestAWriteIsUploadedWithinHalfASecond(t *testing.T) {
	run(t, 1, nil, func(t *testing.T, c *cluster) {
		for range 5 {
			c.wait(130 * time.Millisecond)
			c.put("k")
			if c.leader.Status().BehindSeconds == 0 {
				t.Fatal("the status does not show the write")
			}
			c.wait(segmentInterval)
			c.expectEnd(1)
		}
	})
}

func TestAnIdleClusterUploadsLessThanOnceAMinute(t *testing.T) {
	run(t, 1, func(cfg *Config) { cfg.CheckInterval = 24 * time.Hour }, func(t *testing.T, c *cluster) {
		before := c.store.uploads()
		c.wait(time.Hour)
		if n := c.store.uploads() - before; n > 60 || n < 30 {
			t.Fatalf("%d uploads in an hour", n)
		}
		_, err := c.restore(timeline.Target{Time: time.Now(), OrEnd: true})
		check(t, err)
		c.expectRefusal(timeline.Target{Time: time.Now().Add(2 * time.Minute), OrEnd: true}, "is outside it")
	})
}

func TestAStopUploadsTheLastWrite(t *testing.T) {
	run(t, 1, nil, func(_ *testing.T, c *cluster) {
		c.put("last")
		c.leader.stop()
		c.expectEnd(1)
	})
}

func TestASuspectLeaderUploadsNothing(t *testing.T) {
	run(t, 2, nil, func(_ *testing.T, c *cluster) {
		c.store.down()
		c.put("k")
		c.apply(alarm.Raise(c.leader.id, pb.AlarmType_CORRUPT))
		c.store.set(nil)
		c.settle()
		c.expectProblem("CORRUPT")
		c.expectRefusal(timeline.Target{Revision: 2}, "is outside it")
		c.elect(c.members[1])
		c.settle()
		c.expectEnd(1)
	})
}

func TestAClusterThatAwaitsItsSeedingUploadsNothing(t *testing.T) {
	var seeded atomic.Bool
	run(t, 1, func(cfg *Config) { cfg.AwaitsSeeding = func() bool { return !seeded.Load() } }, func(t *testing.T, c *cluster) {
		c.expectProblem("has yet to copy")
		if names := c.store.Names(); len(names) > 0 {
			t.Fatalf("the store has %q", names)
		}
		seeded.Store(true)
		c.settle()
		c.expectEnd(1)
	})
}
