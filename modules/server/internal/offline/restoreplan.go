package offline

import (
	"fmt"

	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/backup"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// restorePlan is how a restore keeps the revisions after the backup from being used again.
type restorePlan struct {
	revisions backup.Revisions
	// version is the cluster version that gaps need. Where it is zero, the rows are in
	// the first release's form and the first leader decides, as in any new cluster.
	version version.Version
	// bumped is known once the history has been read.
	bumped uint64
}

func (how restoration) plan(env Env, from source) *restorePlan {
	p := new(restorePlan)
	switch gaps := env.Release.Has(release.RevisionGaps); {
	case how.bump != nil && *how.bump == 0:
		p.revisions.KeepGaps = gaps && from.HasGaps()
	case how.bump != nil:
		p.bump(func(int64) uint64 { return *how.bump })
	case gaps:
		p.revisions.KeepGaps, p.revisions.Jump = true, true
	case len(how.founders) == 1:
		p.bump(func(revision int64) uint64 {
			return uint64(mvcc.JumpTarget(revision, env.Host.Now().UnixMicro()) - revision)
		})
	default:
		// The jump is fixed. Each member is restored at a different time, and this release has
		// no log entry by which the members could agree on one.
		p.bump(func(int64) uint64 { return mvcc.FixedJump })
	}
	if p.revisions.KeepGaps {
		p.version, _ = env.Release.Catalogue().Since(release.RevisionGaps)
	}
	return p
}

func (p *restorePlan) bump(by func(revision int64) uint64) {
	p.revisions.Bump = func(revision int64) uint64 {
		p.bumped = by(revision)
		return p.bumped
	}
}

// id differs between plans that make different stores of one backup.
func (p *restorePlan) id() string {
	switch {
	case p.revisions.Jump:
		return "jump"
	case p.revisions.KeepGaps:
		return "gaps"
	}
	return fmt.Sprint(p.bumped)
}

func (p *restorePlan) describe(store mvcc.Summary) string {
	switch {
	case p.revisions.Jump:
		return fmt.Sprintf("When the cluster starts, its revision jumps past any that clients have seen. Every member needs release %s or later.", release.Name(p.version))
	case p.bumped > 0:
		return fmt.Sprintf("The revision was raised by %d, and the history before it is compacted.", p.bumped)
	}
	return fmt.Sprintf("The next write takes revision %d. A client that has seen that one will miss events.", store.Revision+1)
}
