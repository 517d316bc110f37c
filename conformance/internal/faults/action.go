package faults

import (
	"context"
	"fmt"
	"slices"

	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/modules/server/admin"
)

// Action is something that an operator does.
type Action string

// The actions that change versions.
const (
	// Upgrade restarts members on a newer release.
	Upgrade Action = "upgrade"
	// UpgradeAndRevert upgrades every member, and tries to put the first back on its former
	// binary just as the raise opens. That binary may serve or refuse.
	UpgradeAndRevert Action = "waver"
	// RollBack restarts members on the release of the cluster version.
	RollBack Action = "roll back"
	// Downgrade enables a downgrade, and does not wait for the migration.
	Downgrade Action = "downgrade"
	Cancel    Action = "cancel"
	Hold      Action = "hold"
	Finalize  Action = "finalize"
	// Migrate stops every member, and takes its directory to another release.
	Migrate Action = "migrate offline"
)

// The maintenance that can come at any point of a change of version.
const (
	// Wait leaves the cluster to its faults.
	Wait       Action = "wait"
	Restart    Action = "restart"
	Compact    Action = "compact"
	Defragment Action = "defragment"
	MoveLeader Action = "move the leader"
	// CatchUp keeps a member away until it needs a snapshot.
	CatchUp Action = "catch up by snapshot"
	// Add starts a new member, which the next step's Remove balances.
	Add        Action = "add a voter"
	AddLearner Action = "add and promote a learner"
	Remove     Action = "remove a member"
	// Revoke gives a user access and takes it away.
	Revoke  Action = "revoke access"
	Convert Action = "convert the backend offline"
	// MoveLog takes a member's log to a --wal-dir, and back.
	MoveLog Action = "move the log to a wal-dir"
	// ChangeDisk restarts a member on a fresh copy of its directory.
	ChangeDisk Action = "restart on a copy"
)

// The actions that end with the replacement of a member.
const (
	Replace Action = "replace a member"
	// Wipe starts it without its data, which must be refused.
	Wipe Action = "wipe a member"
	// PutBack starts it on an older copy of its directory, which must be refused.
	PutBack Action = "put a member back from a copy"
	// Damage flips a byte of a value that it has stored, which must not be served.
	Damage Action = "damage a value"
	// BlankLog kills it and blanks the end of its log, which must be refused.
	BlankLog Action = "blank the end of a log"
)

// The actions that give up writes, after which no revision may be used again.
const (
	// Force loses every member but one, which forms a new cluster that grows again.
	Force   Action = "force a new cluster"
	Restore Action = "restore a backup"
	// RestoreFromStore restores every member to some revision of the plan's [Backup].
	RestoreFromStore Action = "restore from the store"
	// PutAllBack starts every member on an older copy of its directory.
	PutAllBack Action = "put all members back from copies"
)

// planned reports whether the action, if no fault comes with it, must fail no request.
func (a Action) planned() bool {
	return slices.Contains([]Action{
		Upgrade, RollBack, Downgrade, Cancel, Hold, Finalize,
		Wait, Restart, Compact, Defragment, MoveLeader, Add, AddLearner, Convert, MoveLog, ChangeDisk,
	}, a)
}

// perform runs a step's action and its faults. Some actions have a part before or after the faults.
func (r *Runner) perform(ctx context.Context, step Step, subject *cluster.Member) error {
	switch step.Action {
	case Revoke:
		return r.revoke(ctx, step, subject)
	case Wipe, PutBack:
		return r.loseData(ctx, step, subject)
	case Damage:
		return r.damage(ctx, step, subject)
	case BlankLog:
		return r.blankLog(ctx, step, subject)
	case Force:
		return r.force(ctx, step, subject)
	case Restore:
		return r.restore(ctx, step, subject)
	case RestoreFromStore:
		return r.restoreFromStore(ctx, step)
	case PutAllBack:
		return r.putAllBack(ctx, step)
	default:
		return r.during(ctx, step.Faults, func(ctx context.Context) error { return r.act(ctx, step, subject) })
	}
}

func (r *Runner) act(ctx context.Context, step Step, subject *cluster.Member) error {
	switch step.Action {
	case Upgrade:
		return r.roll(ctx, step, subject)
	case UpgradeAndRevert:
		return r.waver(ctx, step, subject)
	case RollBack:
		return r.rollBack(ctx, step, subject)
	case Downgrade:
		return r.downgrade(ctx, step.Release)
	case Cancel:
		return r.steer(ctx, "the cancellation", admin.Service.CancelDowngrade)
	case Hold:
		return r.steer(ctx, "the hold", admin.Service.Hold)
	case Finalize:
		return r.steer(ctx, "the end of the hold", admin.Service.Finalize)
	case Migrate:
		return r.migrate(ctx, step.Release)
	case Wait:
		return nil
	case Restart:
		return r.restartAfter(ctx, subject, func() error { return nil })
	case Compact:
		return r.call(ctx, "a compaction", compact)
	case Defragment:
		return r.defragment(ctx, subject)
	case MoveLeader:
		return r.Cluster.MoveLeader(ctx, r.after(subject))
	case CatchUp:
		return r.catchUp(ctx, subject)
	case Add:
		return r.add(ctx, subject, cluster.Voter)
	case AddLearner:
		return r.add(ctx, subject, cluster.Learner)
	case Remove:
		return r.remove(ctx, r.dispensable(subject))
	case Replace:
		return r.replace(ctx, subject)
	case Convert:
		return r.convert(ctx, subject, step.Backend)
	case MoveLog:
		return r.moveLog(ctx, subject)
	case ChangeDisk:
		return r.changeDisk(ctx, subject)
	default:
		return fmt.Errorf("there is no action %q", step.Action)
	}
}
