package backendsuite

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/rungkv/rung/conformance/internal/disk"
	"github.com/rungkv/rung/modules/core/backend"
)

var powerSpecs = []spec{
	{"survives a cut at every sync, from its first open to its recoveries", func(t *fixture) {
		c := t.newCuts(t.losses())
		c.during(touring)
		for _, l := range t.losses()[3:] {
			t.log.Add("the power fails for good, and %s", l.text)
			t.must(c.disk.Drop(l.Keep))
			c.during(recovering)
		}
		c.during(recovering) // from a kill
	}},
	{"survives a cut at every sync of large batches and their background work", func(t *fixture) {
		t.series = newSeries(t.series.seed, true)
		t.newCuts(t.losses()[:4]).during(growing)
	}},
	{"survives a cut at every sync while calls of Sync and Defragment overlap", func(t *fixture) {
		t.newCuts(t.losses()[:2]).during(overlapping)
	}},
}

type loss struct {
	text string
	disk.Loss
}

func (t *fixture) losses() []loss {
	without := func(choose func(count int) int) disk.Keep {
		return func(unsynced []int) []int {
			if len(unsynced) == 0 {
				return nil
			}
			lost := choose(len(unsynced))
			return slices.Delete(unsynced, lost, lost+1)
		}
	}
	return []loss{
		{"all that was not synced is lost", disk.Loss{Keep: disk.KeepNone}},
		{"the files keep their names but lose what was not synced", disk.Loss{Keep: disk.KeepNone, KeepNames: true}},
		{"nothing is lost, as after a kill", disk.Loss{KeepNames: true}},
		{"each file loses its last unsynced sector", disk.Loss{Keep: without(func(count int) int { return count - 1 })}},
		{"each file loses an unsynced sector in the middle", disk.Loss{Keep: without(func(count int) int { return count / 2 })}},
		{"each file loses some unsynced sectors", disk.Loss{Keep: disk.KeepSome(t.newRandom())}},
		{"each file loses the end of what was not synced", disk.Loss{Keep: disk.KeepStart(t.newRandom())}},
	}
}

// cuts opens a copy of what a loss of power would leave, at each sync of a running child.
type cuts struct {
	*fixture
	disk   *disk.Disk
	losses []loss
	copies string
	count  int
	// recovered has the last batch in each copy that was checked, by the hash of its files.
	recovered map[uint64]int
	hash      maphash.Hash
}

func (t *fixture) newCuts(losses []loss) *cuts {
	c := &cuts{fixture: t, losses: losses, copies: filepath.Join(t.dir, "copy"), recovered: map[uint64]int{}}
	t.dir = filepath.Join(t.dir, "store")
	t.must(os.Mkdir(t.dir, 0o700))
	c.disk = t.simulateDisk(disk.Syncs)
	return c
}

// heldSync is a sync that does not return until it has been checked.
type heldSync struct {
	path    string
	remains []disk.Remains
}

// during runs a job to its end.
func (c *cuts) during(j job) {
	held, checked, over := make(chan heldSync), make(chan struct{}), make(chan struct{})
	var losses []disk.Loss
	for _, l := range c.losses {
		losses = append(losses, l.Loss)
	}
	c.disk.AtEachSync(losses, func(path string, remains []disk.Remains) {
		select {
		case held <- heldSync{path, remains}:
			select {
			case <-checked:
			case <-over:
			}
		case <-over:
		}
	})
	defer c.disk.AtEachSync(nil, nil)
	defer close(over)

	p := c.startChild(j, c.disk.Attach)
	for {
		select {
		case r, running := <-p.reports:
			if !running {
				p.succeeded()
				return
			}
			p.note(r)
		case s := <-held:
			p.tellOfHeldSync()
			if j == overlapping {
				time.Sleep(2 * time.Millisecond) // the disk is slow, so that the child's next calls find it busy
			}
			// Nothing that the child has been told is durable can rest on the held sync.
			p.catchUp()
			c.count++
			for i, remains := range s.remains {
				c.check(s.path, c.losses[i], remains)
			}
			checked <- struct{}{}
		}
	}
}

func (c *cuts) check(synced string, l loss, remains disk.Remains) {
	c.hash.Reset()
	for _, name := range slices.Sorted(maps.Keys(remains.Files)) {
		_, _ = fmt.Fprintln(&c.hash, name, len(remains.Files[name].Data)) // a hash takes every write
		_, _ = c.hash.Write(remains.Files[name].Data)
	}
	if n, known := c.recovered[c.hash.Sum64()]; known && n >= c.synced {
		return
	}
	if synced == "." {
		synced = "the directory"
	}
	c.circumstances = fmt.Sprintf("The power failed at sync number %d, of %s, and %s.\nThe files that this changed:\n  %s",
		c.count, synced, l.text, cmp.Or(strings.Join(remains.Changes, "\n  "), "none"))
	live := c.dir
	c.dir = c.copies
	c.must(os.CopyFS(c.dir, remains.Files))
	c.inspect(func() { c.recovered[c.hash.Sum64()] = c.holdsPrefix() })
	if !c.series.large {
		c.openWith(durability, backend.Options{})
		c.holdsPrefix()
		c.must(c.close())
	}
	c.must(os.RemoveAll(c.dir))
	c.dir, c.circumstances = live, ""
}
