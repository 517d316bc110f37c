package migration

import (
	"context"
	"sync"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/schema"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/base/failpoint"
	"github.com/rungkv/rung/modules/server/internal/base/pace"
	"github.com/rungkv/rung/modules/server/internal/disk/datadir"
	"github.com/rungkv/rung/modules/server/internal/disk/storage"
)

// A batch holds the write lock for about as long as a large transaction.
var onlineLimit = schema.Volume{Rows: 128, Bytes: 128 << 10}

// Host is the running state machine.
type Host interface {
	// View returns the committed state.
	View() (backend.View, error)
	// Update runs a function under the write lock, and commits its batch.
	Update(func(backend.Batch) error) error
	// Sync makes the committed state durable.
	Sync() (consensus.Position, error)
	// Pacer starts to pace a piece of background work.
	Pacer(pace.Rate) *pace.Pacer
}

// Runner migrates a member's data while it serves.
type Runner struct {
	host Host
	dir  *datadir.Dir

	mu       sync.Mutex
	progress schema.Progress
}

// NewRunner returns an idle runner.
func NewRunner(host Host, dir *datadir.Dir) *Runner { return &Runner{host: host, dir: dir} }

// Progress reports on the run in progress. It is the zero value, which is
// Done, between runs.
func (r *Runner) Progress() schema.Progress {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.progress
}

func (r *Runner) report(p schema.Progress) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.progress = p
}

// Run brings the data from one storage version to another, and returns once
// the result is durable. It continues an interrupted run with the same
// arguments. The attempt is the index of the entry that called for the
// migration: see [schema.Run]. Calls must not overlap.
//
// The cursor is read from each batch, so a snapshot that replaces the state
// meanwhile only makes the run start again. The survey's bound still holds then:
// rows beyond it were written after the cluster version was lowered.
func (r *Runner) Run(ctx context.Context, from, to version.Version, attempt uint64) error {
	plan, err := Schema().Plan(from, to)
	if err != nil {
		return err
	}
	run := schema.Run{Plan: plan, Attempt: attempt, Limit: onlineLimit}
	r.report(schema.Progress{Steps: len(plan.Steps)})
	defer r.report(schema.Progress{})

	var p schema.Progress
	err = storage.Read(r.host, func(view backend.View) (err error) {
		run, p, err = run.Survey(ctx, r.host.Pacer(pace.Awaited).View(view))
		return err
	})
	if err != nil {
		return err
	}
	r.report(p)
	pacer := r.host.Pacer(pace.Rewriting)
	for total := p.Total; !p.Done(); {
		err := r.host.Update(func(b backend.Batch) (err error) {
			p, err = run.Advance(b)
			return err
		})
		if err != nil {
			return err
		}
		p.Total = max(total, p.Scanned)
		r.report(p)
		failpoint.Reach("migration-batch")
		pacer.Step()
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	return r.finish()
}

func (r *Runner) finish() error {
	// The generation is read first, so that the update goes to it or to a later one, and the
	// stamp never counts a migration that its generation lacks.
	gen := r.dir.Live()
	var finished uint64
	err := r.host.Update(func(b backend.Batch) (err error) {
		finished, err = Finish(b)
		return err
	})
	if err != nil {
		return err
	}
	if _, err := r.host.Sync(); err != nil {
		return err
	}
	return r.dir.RecordMigrations(gen, finished)
}
