package mover

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/rungkv/rung/modules/server/internal/cluster/mover/gate"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/local"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/trail"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/verify"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

// trailing is the leader's tasks that follow the source's history while this cluster decides.
type trailing struct {
	local  *local.Cluster
	source *source.Cluster
	gate   *gate.Gate
	// works is told while the replay goes well.
	works func()

	// replaying is nil unless the replay is running.
	replaying atomic.Pointer[replay]
}

type replay struct {
	*trail.Trail
	source *source.Member
}

func (t *trailing) run(ctx context.Context, s move.State) error {
	m, err := t.source.Pick(ctx, s.Source.ClusterID)
	if errors.Is(err, source.ErrOtherCluster) && t.gate.Blocked() != nil {
		return errors.New(err.Error()) // a cluster that may have been given up changes nothing
	}
	if err != nil {
		return err
	}
	ctx, cancel := t.source.WhileUsable(ctx, m)
	defer cancel()
	defer t.replaying.Store(nil)
	m = t.gate.WhileClosed(s, m)
	return trail.Run(ctx, t.local, s, m, func(running *trail.Trail) {
		t.replaying.Store(&replay{running, m})
		t.works()
	})
}

func (t *trailing) standDownIfAbandoned(ctx context.Context, s move.State) error {
	if !t.gate.StandsDown() || !t.local.Closes() {
		return nil
	}
	// What a look has found may be this cluster's own opening, in a state that it lacked.
	if err := t.local.Barrier(ctx); err != nil || !s.Continues(t.local.State()) {
		return err
	}
	return t.local.Propose(ctx, s.Stamp, &recordpb.MoveCommand{Op: &recordpb.MoveCommand_Abandon{Abandon: t.lastCommon(ctx, s)}})
}

// lastCommon returns the latest revision through which the source is known to have this
// cluster's history. Without the source, that is the trail's record.
func (t *trailing) lastCommon(ctx context.Context, s move.State) int64 {
	if s.Phase == move.AwaitingRestore {
		s.Trailed = s.Final
	}
	m, err := t.source.Pick(ctx, s.Source.ClusterID)
	if err != nil {
		return s.Trailed
	}
	return verify.LastCommon(ctx, t.local, s, m)
}
