// Package upgrade does a member's part in every change of the cluster version.
//
// The [Agent] decides nothing: whenever the replicated state or the leader
// changes it asks version.State.NextStep what to do, and does that one thing. Its
// only timer spaces the attempts at a step that failed.
package upgrade

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/downgrade"
	"github.com/rungkv/rung/modules/core/schema"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/base/failpoint"
	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
)

const (
	firstPause   = 20 * time.Millisecond
	longestPause = 2 * time.Second
)

// Migrator rewrites the data beside traffic.
type Migrator interface {
	// Run returns once the result is durable. It resumes an interrupted run that
	// had the same arguments.
	Run(ctx context.Context, from, to version.Version, attempt uint64) error
	Progress() schema.Progress
}

// Config is what an [Agent] needs. Every field is required.
type Config struct {
	Self      membership.Identity
	Catalogue version.Catalogue
	Members   *membership.Store
	Proposer  membership.Proposer
	Storage   membership.Storage
	Migrator  Migrator
	// Sync makes the state durable, and returns the position that is.
	Sync func() (consensus.Position, error)
	// CutLog durably drops the log through an index that Sync has covered.
	CutLog func(ctx context.Context, through consensus.Index) error
	// StartedAt is what the wall clock read when the member started.
	StartedAt time.Time
	Logger    *slog.Logger
}

// Agent takes one member's steps.
type Agent struct {
	cfg       Config
	leader    atomic.Bool
	elected   wake.Signal
	announced chan struct{}
	// busy is set before a state is read, and cleared once it asks for nothing.
	busy    atomic.Bool
	problem atomic.Pointer[error]
}

// New returns an agent that does nothing until it is run.
func New(cfg Config) *Agent {
	return &Agent{cfg: cfg, elected: wake.NewSignal(), announced: make(chan struct{})}
}

// OnLeader tells the agent who leads. It does not block.
func (a *Agent) OnLeader(leader consensus.ID, _ consensus.Term) {
	a.leader.Store(leader == a.cfg.Self.ID)
	a.elected.Raise()
}

// Announced is closed once the member has applied its own announcement, and so
// everything that was committed before it started.
func (a *Agent) Announced() <-chan struct{} { return a.announced }

// Run works, and logs what happens to the cluster's version, until ctx ends.
func (a *Agent) Run(ctx context.Context) {
	var wg sync.WaitGroup
	defer wg.Wait()
	state, changed := a.cfg.Members.Watch()
	wg.Go(func() { a.watchAndLog(ctx, state, changed) })

	pauses := wake.Backoff(firstPause, longestPause)
	for ctx.Err() == nil {
		a.busy.Store(true)
		state, changed := a.cfg.Members.Watch()
		step := state.Version.NextStep(a.local())
		var retry <-chan time.Time
		switch err := a.perform(ctx, state, step); {
		case ctx.Err() != nil:
		case err != nil:
			a.problem.Store(&err)
			a.cfg.Logger.Warn("a step of the version negotiation failed and will be repeated", "error", err)
			retry = time.After(pauses.NextBackOff())
		default:
			a.problem.Store(nil)
			pauses.Reset()
			if step.Action != version.Wait {
				continue
			}
			a.busy.Store(false)
		}
		select {
		case <-ctx.Done():
		case <-changed:
		case <-a.elected:
		case <-retry:
		}
	}
}

func (a *Agent) local() version.Local {
	l := version.Local{
		ID:      a.cfg.Self.ID,
		Range:   a.cfg.Catalogue.Range(),
		Storage: a.cfg.Storage.StorageVersion(),
		Leader:  a.leader.Load(),
	}
	select {
	case <-a.announced:
		l.Announced = true
	default:
	}
	return l
}

func (a *Agent) perform(ctx context.Context, state *membership.State, step version.Step) error {
	propose := func(c *recordpb.ClusterCommand) error {
		_, err := state.Propose(ctx, a.cfg.Proposer, c)
		return err
	}
	self := a.cfg.Self
	switch step.Action {
	case version.Initialize:
		return propose(membership.Initialize(step.Version))
	case version.Announce:
		if err := propose(membership.Announce(self, a.cfg.Catalogue.Range())); err != nil {
			return err
		}
		if !a.local().Announced {
			close(a.announced)
		}
	case version.Stamp:
		failpoint.Reach("raise-opened")
		if err := a.stamp(step.Version); err != nil {
			return err
		}
		failpoint.Reach("raise-stamped")
	case version.Promise:
		if err := propose(membership.Promise(self.ID, version.Raise{Name: step.Index, Target: step.Version})); err != nil {
			return err
		}
		failpoint.Reach("raise-promised")
	case version.Migrate:
		failpoint.Reach("downgrade-enabled")
		return downgrade.Complete(ctx, downgrader{a}, step.Version, step.Index)
	case version.Report:
		return propose(membership.Migrated(self.ID, step.Index, step.Version))
	case version.Retract:
		if _, err := a.cfg.Sync(); err != nil {
			return err
		}
		return a.stamp(step.Version)
	case version.Wait:
	}
	return nil
}

func (a *Agent) stamp(to version.Version) error {
	from := a.cfg.Storage.StorageVersion()
	if err := a.cfg.Storage.SetStorageVersion(to); err != nil {
		return err
	}
	a.cfg.Logger.Info("storage version changed", "from", from, "to", to)
	return nil
}

// Status is a member's own report of its part in the version negotiation.
type Status struct {
	version.Progress
	Range     version.Range `json:"range"`
	Announced bool          `json:"announced"`
	// StartedAt tells one run of a member from the next.
	StartedAt time.Time `json:"started_at,omitzero"`
	// Percent, Scanned and Total describe a migration in progress.
	Percent int   `json:"percent"`
	Scanned int64 `json:"scanned"`
	Total   int64 `json:"total"`
	// Problem is the failure of its last attempt at a step.
	Problem string `json:"problem,omitempty"`
}

// Status may be called from any goroutine.
func (a *Agent) Status() Status {
	// The order matters: an agent that is found not busy can go on to act only
	// on this state or a later one.
	state := a.cfg.Members.Current().Version
	busy := a.busy.Load()
	l := a.local()
	s := Status{Progress: state.Progress(l), Range: l.Range, Announced: l.Announced, StartedAt: a.cfg.StartedAt}
	s.Idle = s.Idle && !busy
	if p := a.cfg.Migrator.Progress(); !p.Done() {
		s.Percent, s.Scanned, s.Total = p.Percent(), p.Scanned, p.Total
	}
	if err := a.problem.Load(); err != nil {
		s.Problem = (*err).Error()
	}
	return s
}
