package member

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/cluster/history"
	"github.com/rungkv/rung/modules/server/internal/format/command"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/move"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// settleInterval is how often a copy looks whether it has become the original.
const settleInterval = 100 * time.Millisecond

// putBack is the state of a member that has started from a copy of its directory. The
// original may have gone on to later revisions. So the member asks for a jump, until
// there has been one or other members have shown that nothing was lost.
type putBack struct {
	pending atomic.Bool
	// unused is a revision that no history had reached when this run began.
	unused int64
	// follows says that the member has --follow.
	follows bool
	// originals holds the members that are no copies, and have admitted this one.
	originals sync.Map
	// clusterLives is set if one of them had a leader then.
	clusterLives atomic.Bool
}

func (p *putBack) admittedBy(other consensus.ID, theirs history.Summary) {
	if theirs.Copy {
		return
	}
	p.originals.Store(other, true)
	if theirs.HasLeader {
		p.clusterLives.Store(true)
	}
}

// vouchedFor reports whether a member that is no copy would have known of a later history.
// One such member is enough if it had a leader. Otherwise it may have been down
// throughout, so every quorum must include such a member.
func (p *putBack) vouchedFor(voters []consensus.ID) bool {
	rest := slices.DeleteFunc(slices.Clone(voters), func(id consensus.ID) bool {
		_, original := p.originals.Load(id)
		return original
	})
	return p.clusterLives.Load() || len(rest) <= len(voters)/2
}

func (r *replica) noticeCopy(_ context.Context, env *environment) error {
	r.putBack.follows = len(env.cfg.Follow.URLs) > 0 || env.inside != nil
	if !r.dir.IsCopy() {
		return r.dir.MarkOriginal()
	}
	env.logger.Info("the data directory is a copy; the revision will jump, unless other members show that no write was lost")
	r.putBack.unused = mvcc.JumpTarget(r.state.Keys.Revision(), r.host.Now().UnixMicro())
	r.putBack.pending.Store(true)
	env.run(func(ctx context.Context) {
		for ticks := time.Tick(settleInterval); r.putBack.pending.Load() && ctx.Err() == nil; {
			select {
			case <-ticks:
			case <-ctx.Done():
			}
			if !r.needsJump() {
				r.putBack.pending.Store(false)
			}
		}
		if r.putBack.pending.Load() {
			return
		}
		if err := r.dir.MarkOriginal(); err != nil {
			env.logger.Warn("the next start will take the data directory for a copy again", "error", err)
		}
	})
	return nil
}

// needsJump reports whether a write could get a revision that the original has used.
func (r *replica) needsJump() bool {
	p := &r.putBack
	return p.pending.Load() && r.state.Keys.Revision() < p.unused && !p.vouchedFor(r.machine.Position().Configuration.Voters)
}

// awaitsSeeding reports whether the cluster is to take its source's revisions.
func (r *replica) awaitsSeeding() bool {
	s := r.state
	return r.putBack.follows && s.Move.Current().Phase == move.None && move.IsEmpty(s.Keys.Revision(), s.Leases, s.Auth)
}

// askForJump makes a command carry the jump that a restore or a copy calls for.
func (r *replica) askForJump(ctx context.Context, c *recordpb.Command) error {
	c.JumpTo, c.JumpBelow = 0, 0
	if r.needsJump() {
		// Once it has caught up, the member has met its peers and knows the cluster version.
		if err := r.barrier.Wait(ctx); err != nil {
			return err
		}
	}
	switch {
	case !r.needsJump():
	case r.state.MayJump() && !r.awaitsSeeding():
		c.JumpBelow = r.putBack.unused
	case command.TouchesKeys(c):
		r.putBack.pending.Store(false) // a jump after this write would come too late
	}
	if c.JumpBelow != 0 || r.state.Keys.AwaitsJump() {
		c.JumpTo = max(c.JumpBelow, mvcc.JumpTarget(r.state.Keys.Revision(), r.host.Now().UnixMicro()))
	}
	return nil
}
