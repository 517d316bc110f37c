package schema

import (
	"context"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/version"
)

// Versioned is storage that carries a storage version: the oldest release that
// can read all of it. The version is recorded, never guessed from content.
type Versioned interface {
	StorageVersion() version.Version
	// SetStorageVersion returns once the version is durable.
	SetStorageVersion(version.Version) error
}

// Finish advances the run to its end on a backend that nothing else writes,
// and makes the result durable. It calls committed, if that is not nil, after
// each batch.
func (r Run) Finish(ctx context.Context, be backend.Backend, committed func(Progress)) error {
	for done := false; !done; {
		if err := ctx.Err(); err != nil {
			return err
		}
		b, err := be.Batch()
		if err != nil {
			return err
		}
		p, err := r.Advance(b)
		if err != nil {
			b.Discard()
			return err
		}
		if err := b.Commit(); err != nil {
			return err
		}
		if committed != nil {
			committed(p)
		}
		done = p.Done()
	}
	return be.Sync()
}

// Migrate finishes a run and moves the storage version to its target, in the
// order that is safe under a crash: first on the way up, last on the way down.
// After an interruption the same run must be repeated.
func Migrate(ctx context.Context, run Run, be backend.Backend, stamp Versioned) error {
	if stamp.StorageVersion().Less(run.Plan.To) {
		if err := stamp.SetStorageVersion(run.Plan.To); err != nil {
			return err
		}
	}
	if err := run.Finish(ctx, be, nil); err != nil {
		return err
	}
	return stamp.SetStorageVersion(run.Plan.To)
}
