package uploader

import (
	"slices"
	"testing"
	"time"

	"github.com/rungkv/rung/modules/server/internal/cluster/timeline"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/statetest"
)

func TestATimeGivesNothingOfALaterBatchThatSpansSegments(t *testing.T) {
	run(t, 1, nil, func(t *testing.T, c *cluster) {
		c.put("before")
		between := time.Now()
		time.Sleep(time.Millisecond)
		c.leader.Apply(slices.Repeat([]*recordpb.Command{statetest.Put("after", statetest.Compressible)}, 10)...)
		c.settle()
		got, err := c.restore(timeline.Target{Time: between})
		if check(t, err); !slices.Equal(got, c.states[1].content) {
			t.Fatalf("got %q", got)
		}
	})
}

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
