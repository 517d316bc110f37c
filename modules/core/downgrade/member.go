// Package downgrade holds the steps that each member takes in a downgrade, and
// the preflight check that decides whether a downgrade can go ahead.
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

// Member is the work that one member does in a downgrade. Each step can be repeated, and is
// durable when it returns.
type Member interface {
	// Migrate rewrites the data for the target of the downgrade entry.
	Migrate(ctx context.Context, target version.Version, entry consensus.Index) error

	// CutLog drops the log's prefix, which an older binary may not read.
	CutLog(ctx context.Context, through consensus.Index) error

	// Stamp lowers the storage version, so that an older binary may open the data.
	Stamp(target version.Version) error
}

// Complete takes a member through the downgrade at log index entry. After an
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
