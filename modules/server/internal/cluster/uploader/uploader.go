// Package uploader writes the continuous backup, whose format is package timeline's.
//
// The leader uploads. Nothing is replicated for it: a new leader reads the timeline's end from the
// store, and continues it if that end is in its own history. Otherwise it begins another timeline.
// A member uploads only what has been committed, so what a replaced leader still adds is as good as
// its successor's. The store lets only one of them have each segment, and the other reads the end again.
//
// No write or compaction waits for the store. Every member keeps the compacted rows that the
// backup lacks, within a bound.
package uploader

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/host"
	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/modules/server/internal/base/objectstore"
	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/cluster/journal"
	"github.com/rungkv/rung/modules/server/internal/cluster/proposer"
	"github.com/rungkv/rung/modules/server/internal/cluster/tasks"
	"github.com/rungkv/rung/modules/server/internal/cluster/timeline"
	"github.com/rungkv/rung/modules/server/internal/disk/datadir"
	"github.com/rungkv/rung/modules/server/internal/disk/scratch"
	"github.com/rungkv/rung/modules/server/internal/state/machine"
)

const (
	// askInterval is the time between a follower's questions to the leader.
	askInterval = time.Second
	// keyInterval is the time between two readings of the key file.
	keyInterval = 2 * time.Second
)

// Config is what an [Uploader] needs. Every field is required.
type Config struct {
	URL   objectstore.URL
	Store objectstore.Store
	// KeyFile is empty for a backup that is not encrypted. Keys are those that it had at the start.
	KeyFile string
	Keys    timeline.Keys
	// CheckInterval is zero for no checks.
	Retention, CheckInterval, Hold time.Duration
	QuotaBytes                     int64

	Self      consensus.ID
	ClusterID uint64
	Founders  func() datadir.History
	Parts     machine.Parts
	Machine   *machine.Machine
	Journal   *journal.Journal
	Scratch   scratch.Backends
	// FreeBytes returns the free space of the data's disk, or -1.
	FreeBytes func() int64
	// AwaitsSeeding reports whether the cluster is to follow another, and has yet to begin.
	AwaitsSeeding func() bool

	Leadership *proposer.Leadership
	// Barrier brings the local state up to date.
	Barrier func(context.Context) error
	// Ask returns another member's [Uploader.Status], or nil if it has none.
	Ask func(context.Context, consensus.ID) (*admin.BackupStatus, error)

	Host   host.Host
	Logger *slog.Logger
}

// Uploader is a member's part in the backup. It is safe for concurrent use.
type Uploader struct {
	cfg  Config
	keys atomic.Pointer[timeline.Keys]
	// leading is nil unless this member is the writer.
	leading atomic.Pointer[writer]
	metrics uploadMetrics
	// fileBytes is lower in tests.
	fileBytes int
	// released is the last compaction that has stopped waiting for the backup. Only [Uploader.Hold] uses it.
	released int64

	mu sync.Mutex
	// known is from this member's writer, or from the leader's. [Uploader.Status] completes it.
	known admin.BackupStatus
	// These problems are what this member has found itself.
	keyProblem, storeProblem, leaderProblem, rival string
}

// New returns an uploader that has yet to run.
func New(cfg Config) *Uploader {
	u := &Uploader{cfg: cfg, metrics: newUploadMetrics(), fileBytes: timeline.FileBytes}
	u.keys.Store(&cfg.Keys)
	return u
}

// Run uploads while this member leads, and otherwise follows the leader's progress, until ctx ends.
func (u *Uploader) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() {
		for wake.Sleep(ctx, askInterval) == nil {
			u.askLeader(ctx)
		}
	})
	running.Go(func() {
		for u.cfg.KeyFile != "" && wake.Sleep(ctx, keyInterval) == nil {
			u.readKeys()
		}
	})
	running.Go(func() {
		for pause := askInterval; wake.Sleep(ctx, pause) == nil; {
			pause = u.tryStore(ctx)
		}
	})
	tasks.WhileLeading(ctx, u.cfg.Self, u.cfg.Leadership, u.cfg.Barrier, func(term context.Context) {
		w := newWriter(u)
		u.leading.Store(w)
		defer u.leading.Store(nil)
		w.run(term)
	})
}

func (u *Uploader) backup() timeline.Backup {
	return timeline.Backup{Store: u.cfg.Store, Keys: *u.keys.Load()}
}

func (u *Uploader) origin() timeline.Origin {
	return timeline.Origin{Cluster: admin.ID(u.cfg.ClusterID), Founders: u.cfg.Founders()}
}

// readKeys keeps the former keys while the file cannot be used.
func (u *Uploader) readKeys() {
	problem := ""
	keys, err := u.keys.Load().Reread(u.cfg.KeyFile)
	if err != nil {
		problem = "keeps the keys that it has, and would not start again: " + err.Error()
	} else if former := u.keys.Swap(&keys); former.Current() != keys.Current() {
		u.cfg.Logger.Info("the backup has a new key", "key", string(keys.Current()), "former", string(former.Current()))
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if problem != "" && problem != u.keyProblem {
		u.cfg.Logger.Warn("cannot read the backup's keys; keeping those that were read before", "error", err)
	}
	u.keyProblem = problem
}

// Find returns a point of this cluster's own history, from the newest timeline that has it.
func (u *Uploader) Find(ctx context.Context, target timeline.Target) (*timeline.Point, error) {
	b := u.backup()
	all, err := b.Timelines(ctx)
	if err == nil {
		err = u.cfg.Barrier(ctx)
	}
	if err != nil {
		return nil, err
	}
	own, _ := u.newestOwn(all, u.cfg.Parts.Keys.Revision())
	return b.Find(ctx, slices.DeleteFunc(all, func(t timeline.Timeline) bool { return t.Number != own.Number && !t.Precedes(own) }), target)
}

// newestOwn returns the last timeline that this cluster can have written, by now at a revision.
func (u *Uploader) newestOwn(all []timeline.Timeline, revision int64) (own timeline.Timeline, found bool) {
	origin := u.origin()
	for _, t := range slices.Backward(all) {
		if !t.Start.IsZero() && t.Start.Origin.SameCluster(origin) && max(t.Start.Revision, t.End.Revision) <= revision && !t.Stray(all) {
			return t, true
		}
	}
	return own, false
}
