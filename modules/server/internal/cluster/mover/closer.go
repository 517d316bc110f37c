package mover

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/rungkv/rung/modules/server/internal/cluster/closing"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/gate"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/handover"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/local"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/preflight"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/trail"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/users"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/verify"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

// closer is the leader's tasks that keep the source closed.
type closer struct {
	local  *local.Cluster
	source *source.Cluster
	gate   *gate.Gate
	users  *users.Keeper
	peers  *Peers

	// fenced is when keepClosed last raised the final fence.
	fenced time.Time
}

// closerOf is a [handover.Closer] for one member of the source.
type closerOf struct {
	users  *users.Keeper
	peers  *Peers
	member *source.Member
	// from is the state in which the attempt began.
	from move.State
}

func (c closerOf) StopPassing(ctx context.Context) error {
	if !c.peers.local.InPlace {
		return nil
	}
	return c.peers.askNodes(ctx, stopPassing)
}

func (c closerOf) Close(ctx context.Context, key move.Key, guard handover.Guard) error {
	return c.users.Close(ctx, c.member.KeyFirst().Guarded(guard), users.Closing{Key: key, Copied: c.from.Phase == move.Following})
}

func (c closerOf) Seal(ctx context.Context, key move.Key, guard handover.Guard) error {
	return c.users.Close(ctx, c.member.KeyFirst().Guarded(guard), users.Closing{Key: key, Final: true})
}

func (c closerOf) Begun(ctx context.Context) (bool, error) { return closing.Begun(ctx, c.member) }

func (c closerOf) Abandoned(ctx context.Context) (bool, error) {
	finding := gate.Look(ctx, c.from, c.member, false)
	if finding == gate.Unreachable {
		return false, errors.New("the source does not answer")
	}
	return finding == gate.Abandoned, nil
}

func (c closerOf) CheckClosed(ctx context.Context, key move.Key) error {
	return gate.CheckClosed(ctx, key, c.member)
}

func (c closerOf) Open(ctx context.Context, at move.Stamp, guard handover.Guard) error {
	return c.users.Open(ctx, at, c.member.KeyFirst().Guarded(guard))
}

// attempt returns a hand-over attempt that begins in state s. It gets a new key if s has
// none and the cluster version closes the source.
func (k *closer) attempt(s move.State, m *source.Member) *handover.Attempt {
	a := &handover.Attempt{
		ClusterID: k.local.ID, Log: k.local, Source: m, At: s.Stamp, Key: s.Key,
		Closer: closerOf{users: k.users, peers: k.peers, member: m, from: s},
	}
	if k.local.Closes() {
		a.Key = cmp.Or(a.Key, move.Key(rand.Text()))
	}
	return a
}

func (k *closer) keepClosed(ctx context.Context, s move.State) error {
	replaced := k.gate.Finding() == gate.Replaced
	switch {
	case k.gate.Blocked() != nil || k.gate.StandsDown():
		return nil
	case s.Phase == move.Trailing && replaced:
		return verify.Diverged("the source has lost its closing with its history, as after a restore from a backup")
	case s.Phase == move.AwaitingRestore && k.source.Usable(s.Source.ClusterID) == nil,
		s.Phase != move.Trailing && k.local.Closes() && (replaced || !s.Closed) && s.Reason != finalizing:
		return k.takeUp(ctx, s)
	}
	m, err := k.source.Pick(ctx, s.Source.ClusterID)
	if err != nil {
		return err
	}
	switch m = k.gate.WhileClosed(s, m); {
	case s.Closed:
		err = k.renewClosing(ctx, s, m)
	case k.local.Closes():
		// The cluster took over at a version that did not close its source.
		err = k.attempt(s, m).Run(ctx, handover.Close)
	}
	if err != nil || s.Phase == move.Trailing || time.Since(k.fenced) < patientPause {
		return err
	}
	k.fenced = time.Now()
	return k.attempt(s, m).FenceForGood(ctx)
}

// recordUsers brings the closed source's record up to the users that have been committed.
func (k *closer) recordUsers(ctx context.Context) error {
	if err := k.local.Barrier(ctx); err != nil {
		return err
	}
	s := k.local.State()
	m := k.source.Usable(s.Source.ClusterID)
	if m == nil || !s.Closed || !s.Phase.Owns() || s.OwesClosing() {
		return nil
	}
	return k.renewClosing(ctx, s, k.gate.WhileClosed(s, m))
}

// renewClosing closes a closed source again, which gives it this cluster's present users.
func (k *closer) renewClosing(ctx context.Context, s move.State, m *source.Member) error {
	return k.users.Close(ctx, m.Guarded(k.attempt(s, m).MayClose), users.Closing{Key: s.Key, Final: s.Reason == finalizing})
}

// takeUp closes a source that has come back open, and trails it again if it is equal to
// this cluster at its revision. While a restore is awaited, that may be any cluster, and
// one that differs is left alone.
func (k *closer) takeUp(ctx context.Context, s move.State) error {
	awaited, id := s.Phase == move.AwaitingRestore, s.Source.ClusterID
	if awaited {
		id = 0
	}
	m, err := k.source.Pick(ctx, id)
	if err != nil {
		return err
	}
	ctx, cancel := k.source.WhileUsable(ctx, m)
	defer cancel()
	m = m.Guarded(func(context.Context) error { return k.gate.Blocked() })
	if mark, err := m.Lease(ctx, closing.MarkID, false); err != nil || mark.GrantedTTL > 0 {
		return cmp.Or(err, errors.New("`rungctl move abandon` has been run on the source"))
	}
	defer trail.KeepLeases(ctx, m)()

	revision, differs, err := k.equalAt(ctx, s, m)
	switch {
	case err != nil:
		return err
	case differs != nil && awaited:
		return fmt.Errorf("the source is not a recent backup of this cluster (%s); save one now, and restore that", source.Explain(differs))
	}
	a := k.attempt(s, m)
	if err := a.Run(ctx, handover.Close); err != nil {
		return err
	}
	if differs != nil {
		k.local.Logger.Warn("closed the source, which cannot trail this cluster", "reason", source.Explain(differs))
		k.fenced = time.Time{}
		return nil
	}
	return k.local.Propose(ctx, a.At, &recordpb.MoveCommand{Op: &recordpb.MoveCommand_Resume{Resume: revision}})
}

// equalAt returns the source's revision, and why the trail cannot go on from there.
func (k *closer) equalAt(ctx context.Context, s move.State, m *source.Member) (revision int64, differs, err error) {
	at, err := m.Position(ctx)
	if err != nil {
		return 0, nil, err
	}
	alarms, err := m.Alarms(ctx)
	if err != nil {
		return 0, nil, err
	}
	switch own := k.local.Revision(); {
	case at.ClusterID == k.local.ID:
		return 0, nil, errors.New("--follow leads to this cluster's own ID; restore the source with an --initial-cluster-token of its own")
	case at.Revision > own:
		return 0, fmt.Errorf("it is at revision %d, which is past this cluster's %d", at.Revision, own), nil
	case at.Revision == 1 && at.ClusterID != s.Source.ClusterID:
		return 0, errors.New("it is empty"), nil
	}
	if differs := handover.CheckAlarms(k.local.ID, s, alarms); differs != nil {
		return 0, differs, nil
	}
	if err := (preflight.Checker{Local: k.local, Source: k.source, Member: m}).Versions(ctx); err != nil {
		return 0, nil, err
	}
	_, err = verify.Keys(ctx, k.local, m, at.Revision)
	if _, diverged := errors.AsType[verify.Divergence](err); diverged || errors.Is(err, rpctypes.ErrGRPCCompacted) {
		return 0, err, nil
	}
	return at.Revision, nil, err
}

// closeForGood seals a source that was out of reach when the move ended. It leaves alone
// one that the operator has gone back to, or that another move has closed.
func (k *closer) closeForGood(ctx context.Context, s move.State) error {
	if k.local.InPlace {
		return k.attempt(s, nil).ForgetKey(ctx, "") // no node starts etcd again
	}
	m, err := k.source.Pick(ctx, s.Source.ClusterID)
	if err != nil {
		return err
	}
	if at, err := m.Position(ctx); err == nil && !s.Closed && at.Revision > s.Final {
		k.local.Logger.Warn("the source has come back with writes that this cluster lacks", "copied", s.Final, "revision", at.Revision)
	}
	var reason string
	a := k.attempt(s, m)
	switch err := a.Run(ctx, handover.CloseForGood); {
	case errors.Is(err, handover.ErrAbandoned):
		reason = "the source was opened with `rungctl move abandon`, and has been left open; both clusters take writes, so stop one of them"
	case errors.Is(err, closing.ErrOtherMove):
		reason = "another move has closed the source, and that cluster takes writes too"
	default:
		return err
	}
	k.local.Logger.Error(reason)
	return a.ForgetKey(ctx, reason)
}
