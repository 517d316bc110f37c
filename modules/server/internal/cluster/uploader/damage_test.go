package uploader

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/cluster/timeline"
	"github.com/rungkv/rung/modules/server/internal/state/backup"
	"github.com/rungkv/rung/modules/server/internal/state/lease"
)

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
