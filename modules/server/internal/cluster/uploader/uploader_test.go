package uploader

import (
	"bytes"
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/cluster/timeline"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/alarm"
	"github.com/rungkv/rung/modules/server/internal/state/backup"
	"github.com/rungkv/rung/modules/server/internal/state/lease"
	"github.com/rungkv/rung/modules/server/internal/state/statetest"
)

func (c *cluster) expectRefusal(target timeline.Target, words string) {
	c.t.Helper()
	if _, err := c.restore(target); err == nil || !strings.Contains(err.Error(), words) {
		c.t.Fatalf("got %v, want an error with %q", err, words)
	}
}

func (c *cluster) files(words string) []string {
	return slices.DeleteFunc(c.store.Names(), func(name string) bool { return !strings.Contains(name, words) })
}

func (c *cluster) read(name string) []byte {
	data, err := c.store.Read(c.t.Context(), name, 1<<30)
	check(c.t, err)
	return data
}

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

func TestANewKeySufficesAfterItsSnapshot(t *testing.T) {
	run(t, 1, nil, func(t *testing.T, c *cluster) {
		c.put("early secret", "early secret")
		c.settle()
		addKey(t, c.keyFile)
		c.settle()
		c.put("late secret")
		c.settle()
		for _, name := range c.store.Names() {
			if bytes.Contains(c.read(name), []byte("secret")) {
				t.Fatalf("%s is readable", name)
			}
		}
		_, err := c.restore(timeline.Target{Revision: 2})
		check(t, err)

		both, err := os.ReadFile(c.keyFile)
		check(t, errors.Join(err, os.WriteFile(c.keyFile, both[:len(both)/2], 0o600)))
		c.expectEnd(1)
		c.expectRefusal(timeline.Target{Revision: 2}, "the key is wrong")

		check(t, os.WriteFile(c.keyFile, nil, 0o600))
		c.put("more")
		c.settle()
		if problem := c.leader.Status().MemberProblem; !strings.Contains(problem, "holds no key") {
			t.Fatalf("the problem is %q", problem)
		}
		check(t, os.WriteFile(c.keyFile, both, 0o600))
		c.settle()
		c.expectTimelines(1, "")
		c.expectEnd(1)
	})
}

var damages = map[string]func(c *cluster, name string){
	"is missing":   func(c *cluster, name string) { check(c.t, c.store.Delete(c.t.Context(), []string{name})) },
	"is cut short": func(c *cluster, name string) { c.store.Overwrite(name, c.read(name)[:len(c.read(name))-5]) },
	"is swapped": func(c *cluster, name string) {
		c.store.Overwrite(name, c.read(c.files("/segments/")[len(c.files("/segments/"))-1]))
	},
	"is altered": func(c *cluster, name string) {
		data := c.read(name)
		data[len(data)-5] ^= 1
		c.store.Overwrite(name, data)
	},
}

func TestDamageToAnyFileFailsTheRestoreAndIsNamed(t *testing.T) {
	run(t, 1, nil, func(t *testing.T, c *cluster) {
		for range 4 {
			c.put("k")
			c.settle()
		}
		c.leader.stop()
		last := c.files("/segments/")[4]
		for _, name := range c.store.Names() {
			for words, damage := range damages {
				if name == last && (words == "is missing" || words == "is swapped") {
					continue // nothing can tell the first from an earlier end
				}
				whole := c.read(name)
				damage(c, name)
				if _, err := c.restore(timeline.Target{}); strings.Contains(name, "/snapshots/") && words == "is missing" {
					c.expectRefusal(timeline.Target{}, "has no snapshot")
				} else if !errors.Is(err, backup.ErrDamaged) || !strings.Contains(err.Error(), name+" "+words) {
					t.Errorf("%s %s, and the restore says: %v", name, words, err)
				} else if found, err := c.backup().Verify(t.Context(), c.timelines()[0], nil); err != nil || len(found.Faults) != 1 {
					t.Errorf("%s %s, and Verify says: %v, %v", name, words, found.Faults, err)
				}
				if name == c.files("/segments/")[len(c.files("/segments/"))-1] || strings.HasSuffix(name, "04") {
					_, err := c.restore(timeline.Target{Revision: 3})
					check(t, err) // what comes before the damage
				}
				c.store.Overwrite(name, whole)
			}
		}
		c.expectEnd(1)
	})
}

func TestTheClusterNoticesDamageAndRecovers(t *testing.T) {
	for words, damage := range damages {
		t.Run(words, func(t *testing.T) {
			run(t, 1, func(cfg *Config) { cfg.CheckInterval = 2 * time.Hour }, func(t *testing.T, c *cluster) {
				for range 3 {
					c.put("k")
					c.settle()
				}
				damage(c, c.files("/segments/")[2])
				// A listing shows all but a changed byte.
				if c.wait(lookInterval); words == "is altered" {
					c.wait(2 * time.Hour)
					c.expectProblem("the last check failed")
					c.wait(maxRecheck + time.Minute)
				}
				c.expectTimelines(2, "0000000001/segments/0000000000/0000000003")
				c.expectProblem("")
				c.expectEnd(0)
				if s := c.leader.Status(); s.Oldest.Revision != 4 || s.Check.Revision != 4 {
					t.Fatalf("the status is %+v", s)
				}
			})
		})
	}
}

func TestAnEmptiedStoreIsFilledAgain(t *testing.T) {
	run(t, 1, nil, func(t *testing.T, c *cluster) {
		c.put("a")
		c.settle()
		check(t, c.store.Delete(t.Context(), c.store.Names()))
		c.put("b")
		c.wait(lookInterval)
		c.expectEnd(0)
		if s := c.leader.Status(); !strings.Contains(s.Gap.Reason, "gone from the store") || s.Oldest.Revision != 3 {
			t.Fatalf("the status is %+v", s)
		}
	})
}

func TestTheCheckFindsAStateThatTheBackupLacks(t *testing.T) {
	run(t, 1, func(cfg *Config) { cfg.CheckInterval = time.Hour }, func(t *testing.T, c *cluster) {
		check(t, c.leader.Machine.Update(func(b backend.Batch) error { return lease.Import(b, lease.Record{ID: 5, TTL: 5}) }))
		c.wait(time.Hour + time.Minute)
		c.expectProblem("a restore gives hash")
	})
}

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

func TestALeaderThatHasYetToReadANewKeyContinuesTheTimeline(t *testing.T) {
	run(t, 2, nil, func(t *testing.T, c *cluster) {
		addKey(t, c.keyFile)
		c.leader.readKeys()
		c.put("k")
		c.wait(segmentInterval + time.Millisecond)
		c.elect(c.members[1])
		c.settle()
		c.expectTimelines(1, "")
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
