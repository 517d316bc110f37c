package uploader

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/modules/server/internal/base/objectstore/objectstoretest"
	"github.com/rungkv/rung/modules/server/internal/cluster/journal"
	"github.com/rungkv/rung/modules/server/internal/cluster/proposer"
	"github.com/rungkv/rung/modules/server/internal/cluster/timeline"
	"github.com/rungkv/rung/modules/server/internal/disk/backendtest"
	"github.com/rungkv/rung/modules/server/internal/disk/datadir"
	"github.com/rungkv/rung/modules/server/internal/disk/scratch"
	"github.com/rungkv/rung/modules/server/internal/disk/storage"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/backup"
	"github.com/rungkv/rung/modules/server/internal/state/statetest"
)

var (
	check   = statetest.Check
	errDown = errors.New("the store is down")
)

// store is one in memory, with faults.
type store struct {
	*objectstoretest.Memory
	mu sync.Mutex
	// fault may refuse a put before it lands, or its reply afterwards.
	fault      func(name string, landed bool) error
	overwrites bool
	puts       int
	// hangs stops the parts of snapshots.
	hangs atomic.Bool
}

func (s *store) set(fault func(name string, landed bool) error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fault = fault
}

func (s *store) down() { s.set(func(string, bool) error { return errDown }) }

func (s *store) Create(ctx context.Context, name string, data []byte) error {
	if s.hangs.Load() && strings.Contains(name, "/parts/") {
		<-ctx.Done()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.puts++; s.overwrites {
		s.Overwrite(name, data)
		return nil
	}
	if s.fault == nil {
		return s.Memory.Create(ctx, name, data)
	}
	if err := s.fault(name, false); err != nil {
		return err
	}
	if err := s.Memory.Create(ctx, name, data); err != nil {
		return err
	}
	return s.fault(name, true)
}

func (s *store) uploads() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.puts
}

// cluster is members that apply the same commands, with no Raft between them.
type cluster struct {
	t       *testing.T
	store   *store
	keyFile string
	members []*member
	leader  *member
	term    consensus.Term
	adjust  func(*Config)
	// founder stands for the random IDs of the founders' directories.
	founder datadir.ID

	// states holds the content after each command.
	states []state
}

type state struct {
	time     time.Time
	revision int64
	content  []string
}

type member struct {
	*statetest.Member
	*Uploader
	id   consensus.ID
	stop func()
}

func newKeyFile(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "key")
	addKey(t, path)
	return path
}

// addKey puts a new key first.
func addKey(t *testing.T, path string) {
	former, _ := os.ReadFile(path) // there may be none
	text, _, err := timeline.NewKey()
	check(t, errors.Join(err, os.WriteFile(path, append([]byte(text), former...), 0o600)))
}

// run calls test with a cluster whose first member leads, in virtual time.
func run(t *testing.T, size int, adjust func(*Config), test func(*testing.T, *cluster)) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{t: t, store: &store{Memory: objectstoretest.NewMemory()}, keyFile: newKeyFile(t), adjust: adjust, founder: "first"}
		c.found(size)
		test(t, c)
	})
}

func (c *cluster) found(size int) {
	for i := range size {
		m := &member{Member: statetest.Found(c.t, release.Stamped().Version()), id: consensus.ID(i + 1)}
		c.members = append(c.members, m)
		c.start(m)
		c.t.Cleanup(func() { m.stop() })
	}
	c.record()
	c.elect(c.members[0])
	c.settle()
}

// beside founds another cluster with the same flags.
func (c *cluster) beside() *cluster {
	other := &cluster{t: c.t, store: c.store, keyFile: c.keyFile, adjust: c.adjust, founder: "second"}
	other.found(1)
	return other
}

func (c *cluster) backup() timeline.Backup {
	keys, err := timeline.ReadKeys(c.keyFile)
	check(c.t, err)
	return timeline.Backup{Store: c.store.Memory, Keys: keys}
}

// start gives a member a new journal and uploader, as a restart does.
func (c *cluster) start(m *member) {
	if m.stop != nil {
		m.stop()
	}
	cfg := Config{
		Store: c.store, KeyFile: c.keyFile, Keys: c.backup().Keys, Retention: 24 * time.Hour, Hold: time.Hour, QuotaBytes: math.MaxInt64,
		Self: m.id, ClusterID: 7, Founders: func() datadir.History { return datadir.History{1: c.founder} },
		Parts: m.Parts, Machine: m.Machine, Scratch: scratch.Backends{Driver: backendtest.Driver{}, Dir: c.t.TempDir()},
		FreeBytes: func() int64 { return -1 }, AwaitsSeeding: func() bool { return false },
		Leadership: new(proposer.Leadership), Barrier: context.Context.Err, Logger: slog.New(slog.DiscardHandler),
		Ask: func(_ context.Context, id consensus.ID) (*admin.BackupStatus, error) {
			return c.members[id-1].Status(), nil
		},
	}
	if c.adjust != nil {
		c.adjust(&cfg)
	}
	cfg.Journal = journal.New(cfg.Host, true)
	m.StartJournal(cfg.Journal)
	m.Uploader = New(cfg)
	m.fileBytes = 200
	m.Keys.DelayRemoval(m.Hold)
	if c.leader != nil {
		cfg.Leadership.OnLeader(c.leader.id, c.term)
	}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { m.Run(ctx) })
	running.Go(func() { cfg.Journal.Follow(ctx, cfg.Leadership, cfg.Barrier) })
	running.Go(func() {
		if err := m.Keys.RunCompaction(ctx, m.Machine.UpdateKeys, func() bool { return false }); err != nil {
			c.t.Error(err)
		}
	})
	m.stop = func() { cancel(); running.Wait() }
	synctest.Wait()
}

func (c *cluster) elect(leader *member) {
	c.leader, c.term = leader, c.term+1
	for _, m := range c.members {
		m.cfg.Leadership.OnLeader(leader.id, c.term)
	}
}

func (c *cluster) apply(commands ...*recordpb.Command) {
	for _, command := range commands {
		time.Sleep(time.Millisecond)
		for _, m := range c.members {
			synctest.Wait()
			m.Apply(command)
		}
		c.record()
		time.Sleep(time.Millisecond)
	}
}

func (c *cluster) record() {
	first := c.members[0]
	c.states = append(c.states, state{time.Now(), first.Keys.Revision(), first.Content()})
}

func (c *cluster) put(keys ...string) {
	for _, key := range keys {
		c.apply(statetest.Put(key, fmt.Sprint("value ", len(c.states))))
	}
}

func (c *cluster) compact() {
	c.apply(&recordpb.Command{Op: &recordpb.Command_Compact{Compact: &pb.CompactionRequest{Revision: c.leader.Keys.Revision()}}})
}

func (c *cluster) settle() { c.wait(5 * time.Second) }

func (c *cluster) wait(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (c *cluster) timelines() []timeline.Timeline {
	all, err := c.backup().Timelines(c.t.Context())
	check(c.t, err)
	return all
}

func (c *cluster) expectTimelines(n int, reason string) {
	c.t.Helper()
	all := c.timelines()
	if last := all[len(all)-1]; len(all) != n || !strings.Contains(last.Start.Origin.Reason, reason) {
		c.t.Fatalf("%d timelines, the last because %q; want %d, because %q", len(all), last.Start.Origin.Reason, n, reason)
	}
}

func (c *cluster) restore(target timeline.Target) (content []string, err error) {
	ctx := c.t.Context()
	point, err := c.backup().Find(ctx, c.timelines(), target)
	if err != nil {
		return nil, err
	}
	restored := backendtest.New()
	if _, err := point.Restore(ctx, restored, backup.Revisions{KeepGaps: true}, nil); err != nil {
		return nil, err
	}
	err = storage.Read(restored, func(view backend.View) error { content = statetest.Content(c.t, view); return nil })
	return content, err
}

// expectEnd requires that a timeline ends with all of the present state.
func (c *cluster) expectEnd(n timeline.Number) {
	c.t.Helper()
	got, err := c.restore(timeline.Target{Timeline: n})
	check(c.t, err)
	if want := c.states[len(c.states)-1].content; !slices.Equal(got, want) {
		c.t.Fatalf("restored\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func (c *cluster) expectWhole() {
	c.t.Helper()
	for _, t := range c.timelines() {
		found, err := c.backup().Verify(c.t.Context(), t, nil)
		check(c.t, errors.Join(append(found.Faults, err)...))
	}
}

func (c *cluster) expectProblem(words string) {
	c.t.Helper()
	for _, m := range c.members {
		if got := strings.Join(m.Status().Problems, "; "); !strings.Contains(got, words) || (words == "") != (got == "") {
			c.t.Fatalf("member %d has the problems %q, want %q", m.id, got, words)
		}
	}
}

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
