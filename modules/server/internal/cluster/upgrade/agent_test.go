package upgrade_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"testing"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/schema"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/cluster/upgrade"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
	"github.com/rungkv/rung/modules/server/internal/state/membership/membershiptest"
)

// disk is a member's directory, migrator and log. It records what is done to it.
type disk struct {
	mu      sync.Mutex
	storage version.Version
	events  []string
	// gate, if set, decides the outcome of each migration.
	gate chan error
}

func (d *disk) record(event string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.events = append(d.events, event)
}

func (d *disk) history() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return strings.Join(d.events, ", ")
}

func (d *disk) StorageVersion() version.Version {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.storage
}

func (d *disk) SetStorageVersion(v version.Version) error {
	d.record("stamp " + v.Series())
	d.mu.Lock()
	defer d.mu.Unlock()
	d.storage = v
	return nil
}

func (d *disk) Run(ctx context.Context, from, to version.Version, _ uint64) error {
	d.record("migrate " + from.Series() + " to " + to.Series())
	if d.gate == nil {
		return nil
	}
	select {
	case err := <-d.gate:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (d *disk) Progress() schema.Progress { return schema.Progress{} }

type lines struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *lines) Write(b []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(b)
}

func (l *lines) has(text string) func() bool {
	return func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		return strings.Contains(l.text.String(), text)
	}
}

type process struct {
	*upgrade.Agent
	log  *lines
	stop func()
}

func start(t *testing.T, c *membershiptest.Cluster, name, binary string, d *disk) process {
	t.Helper()
	catalogue, err := release.All().Window(membershiptest.Range("3.4", binary))
	if err != nil {
		t.Fatal(err)
	}
	p := process{log: &lines{}}
	p.Agent = upgrade.New(upgrade.Config{
		Self: membership.Identity{ID: c.ID(name), Name: name}, Catalogue: catalogue,
		Members: c.Store, Proposer: c, Storage: d, Migrator: d,
		Sync:   func() (consensus.Position, error) { d.record("sync"); return c.Position(), nil },
		CutLog: func(context.Context, consensus.Index) error { d.record("cut"); return nil },
		Logger: slog.New(slog.NewTextHandler(p.log, nil)),
	})
	ctx, cancel := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	wg.Go(func() { p.Run(ctx) })
	p.stop = func() { cancel(); wg.Wait() }
	t.Cleanup(p.stop)
	<-p.Announced()
	return p
}

func at(release string) *disk { return &disk{storage: version.MustParse(release)} }

func settled(c *membershiptest.Cluster, p process, name, release string) func() bool {
	return func() bool {
		s := c.Current().Version
		return s.Cluster.Series() == release && s.Settled(c.ID(name), p.Status().Progress)
	}
}

func TestUpAndDown(t *testing.T) {
	c, diskA, diskB := membershiptest.Found(t, "a", "b"), at("3.4"), at("3.4")
	a, b := start(t, c, "a", "3.7", diskA), start(t, c, "b", "3.4", diskB)
	a.OnLeader(c.ID("a"), 2)
	c.Await("the first version", settled(c, a, "a", "3.4"))
	c.Await("a warning", a.log.has("version skew"))
	c.Await("the first log line", a.log.has("to=3.4.0"))

	b.stop()
	start(t, c, "b", "3.7", diskB)
	c.Await("the raise", settled(c, a, "a", "3.7"))
	c.Await("its log line", a.log.has(`from=3.4.0 to=3.7.0 enabled="[lease-checkpoints auth-status compaction-hashes compressed-values range-stream]" disabled=[]`))

	c.Must(membership.Downgrade(version.MustParse("3.5")))
	c.Await("the downgrade", settled(c, a, "a", "3.5"))
	if got, want := diskA.history(), "stamp 3.7, migrate 3.7 to 3.5, cut, stamp 3.5"; got != want {
		t.Errorf("the disk saw %q, want %q", got, want)
	}
}

func TestAHoldTakesAStampBack(t *testing.T) {
	c, d := membershiptest.Running(t, "3.4", "a", "b"), at("3.4")
	c.Announce("b", "3.7")
	a := start(t, c, "a", "3.7", d)
	c.Await("the promise", func() bool { m, _ := c.Current().Version.Member(c.ID("a")); return m.Promised })
	c.Must(membership.Hold())
	c.Await("the retraction", settled(c, a, "a", "3.4"))
	if got, want := d.history(), "stamp 3.7, sync, stamp 3.4"; got != want {
		t.Errorf("the disk saw %q, want %q", got, want)
	}
}

func TestAFailingMigrationIsShownAndFinishedBeforeARaise(t *testing.T) {
	c, d := membershiptest.Running(t, "3.7", "a"), at("3.7")
	d.gate = make(chan error)
	a := start(t, c, "a", "3.7", d)
	c.Must(membership.Downgrade(version.MustParse("3.4")))
	d.gate <- errors.New("disk full")
	c.Await("the problem", func() bool { return strings.Contains(a.Status().Problem, "disk full") })

	c.Must(membership.Cancel())
	if s := c.Current().Version; s.Raise.Open() || d.StorageVersion().Series() != "3.7" {
		t.Fatalf("with the migration unfinished, the state is %+v and the disk saw %q", s, d.history())
	}
	d.gate <- nil
	c.Await("the raise", settled(c, a, "a", "3.7"))
	if got := d.history(); !strings.HasSuffix(got, "cut, stamp 3.4, stamp 3.7") || a.Status().Problem != "" {
		t.Errorf("the disk saw %q, and the problem is %q", got, a.Status().Problem)
	}
}
