package uploader

import (
	"bytes"
	"context"
	"errors"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rungkv/rung/modules/server/internal/base/objectstore"
	"github.com/rungkv/rung/modules/server/internal/cluster/timeline"
)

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
