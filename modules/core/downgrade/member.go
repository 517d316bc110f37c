// Package downgrade is what a downgrade asks of each member, and the verdict
// on whether one can go ahead.
//
// Package version decides when a member migrates. [Complete] takes it through
// the steps in the one order that survives a crash between any two. Before
// that, [Judge] turns a [Survey] of every member into a [Verdict].
package downgrade

import (
	"context"
	"fmt"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/version"
)

// Member is the local half of a downgrade. Each step can be repeated, and is
// durable when it returns.
type Member interface {
	// Migrate rewrites the data for the target of the downgrade entry.
	Migrate(ctx context.Context, target version.Version, entry consensus.Index) error

	// CutLog drops the log's prefix, which an older binary may not read.
	CutLog(ctx context.Context, through consensus.Index) error

	// Stamp lowers the storage version, which admits an older binary.
	Stamp(target version.Version) error
}

// Complete does a member's part of the downgrade that an entry began. After an
// error or a crash it is simply called again.
func Complete(ctx context.Context, m Member, target version.Version, entry consensus.Index) error {
	if err := m.Migrate(ctx, target, entry); err != nil {
		return fmt.Errorf("migrate the data to %s: %w", target, err)
	}
	if err := m.CutLog(ctx, entry); err != nil {
		return fmt.Errorf("cut the log through index %d: %w", entry, err)
	}
	if err := m.Stamp(target); err != nil {
		return fmt.Errorf("lower the storage version to %s: %w", target, err)
	}
	return nil
}
