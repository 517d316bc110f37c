package uploader

import (
	"slices"
	"testing"
	"time"

	"github.com/rungkv/rung/modules/server/internal/cluster/timeline"
	"github.com/rungkv/rung/modules/server/internal/state/statetest"
)

func TestAJumpBeginsATimeline(t *testing.T) {
	run(t, 1, nil, func(t *testing.T, c *cluster) {
		c.put("before")
		c.leader.Jump(1e12)
		c.put("after")
		c.settle()
		c.expectTimelines(2, "has jumped")
		c.expectEnd(0)
		c.expectRefusal(timeline.Target{Revision: 1000}, "is outside it")
		// That revision was never in a segment, but the snapshot has its history.
		got, err := c.restore(timeline.Target{Revision: 2})
		if check(t, err); !slices.Equal(got, c.states[1].content) {
			t.Fatalf("got %q", got)
		}
	})
}

func TestTwoClustersKeepToTheirOwnTimelines(t *testing.T) {
	run(t, 1, func(cfg *Config) { cfg.Retention = time.Second }, func(t *testing.T, c *cluster) {
		c.put("same")
		other := c.beside()
		other.put("same")
		for range 5 {
			c.put("first")
			other.put("second")
			c.start(c.leader)
			other.start(other.leader)
			c.settle()
		}
		c.expectTimelines(2, "")
		c.expectEnd(1)
		other.expectEnd(2)
		c.expectRefusal(timeline.Target{}, "two clusters have written")
		// Neither one's retention reaches the other's timeline, even once that has ended.
		c.leader.stop()
		other.wait(time.Hour)
		c.expectEnd(1)
	})
}

func TestACopyWithOtherWritesDoesNotContinueTheTimeline(t *testing.T) {
	run(t, 2, nil, func(_ *testing.T, c *cluster) {
		c.members[0].Apply(statetest.Put("k", "original"))
		c.members[1].Apply(statetest.Put("k", "copy"))
		c.settle()
		c.elect(c.members[1])
		c.settle()
		c.expectTimelines(2, "no part of this cluster's history")
	})
}

func TestAClusterThatHasLostItsDataIsNotRestoredUnasked(t *testing.T) {
	run(t, 1, nil, func(_ *testing.T, c *cluster) {
		c.put("a", "b")
		c.leader.stop()
		empty := c.beside()
		empty.put("more", "than", "before")
		empty.settle()
		empty.expectProblem("restore it from timeline 1")
		c.expectRefusal(timeline.Target{}, "without its data")
		c.expectEnd(1)
	})
}

func TestATimelineThatAReplacedLeaderBeganIsPassedOver(t *testing.T) {
	run(t, 2, nil, func(t *testing.T, c *cluster) {
		all, origin := c.timelines(), c.leader.origin()
		origin.Follows = 1
		_, err := c.backup().Begin(t.Context(), all, origin, all[0].End.Position)
		check(t, err)
		c.put("k")
		c.settle()
		c.elect(c.members[1])
		c.put("k")
		c.settle()
		c.expectEnd(1)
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
