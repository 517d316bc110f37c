package mover

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/cluster/closing"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/gate"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/local"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/trail"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/verify"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

const roomInterval = 30 * time.Second

var errStillFull = errors.New("the source is out of space, also after a compaction and a defragmentation; restart its members with a higher --quota-backend-bytes")

// openingPatience is how long abandoning may take to open the source.
const openingPatience = closing.Notice + 5*time.Second

// trailing is the leader's tasks that follow the source's history while this cluster decides.
type trailing struct {
	local  *local.Cluster
	source *source.Cluster
	gate   *gate.Gate
	peers  *Peers
	// works is told while the replay goes well.
	works func()

	// replaying is nil unless the replay is running.
	replaying atomic.Pointer[replay]
	room      roomAttempt
}

// roomAttempt is the latest try to make room on the source.
type roomAttempt struct {
	revision int64
	ended    time.Time
	// problem says why the source is full, if it still is.
	problem error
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
	usable, cancel := t.source.WhileUsable(ctx, m)
	defer cancel()
	m = t.gate.WhileClosed(s, m)
	err = trail.Run(usable, t.local, s, m, func(running *trail.Trail) {
		t.replaying.Store(&replay{running, m})
		t.works()
	})
	if t.replaying.Store(nil); errors.Is(err, rpctypes.ErrGRPCNoSpace) && s.Closed && t.local.State().Phase == move.Trailing {
		return t.makeRoom(ctx)
	}
	return err
}

// makeRoom tries again at the same confirmed revision only after a while, in which the
// operator may have raised the quota.
func (t *trailing) makeRoom(ctx context.Context) error {
	s := t.local.State()
	if s.Trailed == t.room.revision && time.Since(t.room.ended) < roomInterval {
		return t.room.problem
	}
	var members []trail.FullMember
	for _, p := range t.source.Probes() {
		if p.Err == nil {
			members = append(members, t.gate.WhileClosed(s, p.Member))
		}
	}
	if t.local.InPlace && len(members) > 0 {
		members = t.peers.onEveryNode(members[0])
	}
	t.local.Logger.Warn("the closed source is out of space; compacting and defragmenting it", "revision", s.Trailed)
	problem, err := errStillFull, trail.MakeRoom(ctx, members, s.Trailed)
	if err != nil {
		problem = fmt.Errorf("the source is out of space, and making room has failed: %s", source.Explain(err))
	}
	if t.room = (roomAttempt{s.Trailed, time.Now(), problem}); err != nil {
		return problem
	}
	return nil
}

func (t *trailing) standDownIfAbandoned(ctx context.Context, s move.State) error {
	if !t.gate.StandsDown() || !t.local.Closes() {
		return nil
	}
	// A member that is behind may mistake this cluster's own opening of the source for an
	// abandoning, so it catches up first.
	if err := t.local.Barrier(ctx); err != nil || !s.Continues(t.local.State()) {
		return err
	}
	return t.local.Propose(ctx, s.Stamp, &recordpb.MoveCommand{Op: &recordpb.MoveCommand_Abandon{Abandon: t.lastCommon(ctx, s)}})
}

// lastCommon returns the latest revision through which the source is known to have this
// cluster's history. A source that is being opened refuses this cluster for a moment. If
// that lasts, the trail's record has to do.
func (t *trailing) lastCommon(ctx context.Context, s move.State) int64 {
	if s.Phase == move.AwaitingRestore {
		s.Trailed = s.Final
	}
	common := s.Trailed
	for began := time.Now(); ; {
		m, err := t.source.Pick(ctx, s.Source.ClusterID)
		if err == nil {
			common, err = verify.LastCommon(ctx, t.local, s, m)
		}
		if err == nil || time.Since(began) > openingPatience || wake.Sleep(ctx, urgentPause) != nil {
			return common
		}
	}
}
