package uploader

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rungkv/rung/modules/server/internal/base/objectstore"
	"github.com/rungkv/rung/modules/server/internal/cluster/timeline"
)

func TestEveryMemberHoldsHistoryThroughAnOutage(t *testing.T) {
	run(t, 2, nil, func(t *testing.T, c *cluster) {
		c.store.down()
		c.put("k", "k", "k")
		c.compact()
		// The comparison of the members waits like this, and is no reason to give the history up.
		go func() { _ = c.members[1].Keys.AwaitCompaction(t.Context(), 4) }()
		c.wait(50 * time.Minute)
		c.expectProblem(errDown.Error())
		for _, m := range c.members {
			if behind := m.Status().BehindSeconds; behind < 50*60 || behind > 51*60 {
				t.Fatalf("member %d says that the backup is %v s behind", m.id, behind)
			}
		}
		held := c.leader.Keys.LogicalBytes()
		if !c.leader.Keys.RemovalDelayed() {
			t.Fatal("a scan would wait for the rows to go")
		}
		c.elect(c.members[1])
		c.store.set(nil)
		c.settle()
		c.expectTimelines(1, "")
		c.expectEnd(1)
		c.expectProblem("")
		for _, m := range c.members {
			if m.Keys.LogicalBytes() >= held {
				t.Fatalf("member %d still holds the history", m.id)
			}
		}
	})
}

func TestPastEachBoundTheGapIsReported(t *testing.T) {
	for name, test := range map[string]struct {
		adjust func(*Config)
		wait   time.Duration
		client bool
	}{
		"time":     {wait: 61 * time.Minute},
		"quota":    {adjust: func(cfg *Config) { cfg.QuotaBytes = 150 }, wait: 3 * time.Second},
		"physical": {client: true},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, 1, test.adjust, func(t *testing.T, c *cluster) {
				c.put("kept")
				c.settle()
				c.store.down()
				c.put("k", "k", "k")
				c.compact()
				if test.client {
					ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
					defer cancel()
					check(t, c.leader.Keys.DemandCompaction(ctx, 5))
				}
				c.wait(test.wait)
				c.store.set(nil)
				c.settle()
				c.expectTimelines(2, "could be held no longer")
				c.expectEnd(0)
				if s := c.leader.Status(); s.Gap.After.Revision != 2 || s.Gap.Until.Revision != 5 || s.Oldest.Revision != 1 || s.Newest.Revision != 5 {
					t.Fatalf("the status is %+v", s)
				}
				_, err := c.restore(timeline.Target{Revision: 2})
				check(t, err)
				c.expectRefusal(timeline.Target{Revision: 3}, "revision 3 is outside it")
			})
		})
	}
}

func TestAStoreThatOverwritesIsFoundOut(t *testing.T) {
	run(t, 1, func(cfg *Config) { cfg.Store.(*store).overwrites = true }, func(t *testing.T, c *cluster) {
		c.put("k")
		c.wait(time.Minute)
		c.expectProblem("ignores conditional writes")
		if names := c.store.Names(); len(names) != 1 {
			t.Fatalf("it has uploaded %q", names)
		}
	})
}

func TestASlowSnapshotEndsBeforeTheDiskIsFull(t *testing.T) {
	var free atomic.Int64
	free.Store(1000)
	run(t, 1, func(cfg *Config) { cfg.FreeBytes = free.Load }, func(t *testing.T, c *cluster) {
		c.store.hangs.Store(true)
		addKey(t, c.keyFile)
		c.put("k")
		c.wait(time.Minute)
		c.expectProblem("")
		c.expectEnd(1) // segments go on meanwhile
		free.Store(499)
		c.wait(time.Minute + 5*time.Second)
		c.expectProblem("lost half its free space")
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
