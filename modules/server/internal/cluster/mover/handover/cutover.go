package handover

import (
	"context"
	"errors"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

// Close closes the source, in any phase that allows it.
var Close = []Step{
	{Name: "store the key", Run: (*Attempt).storeKey},
	{Name: "close the source", Run: (*Attempt).closeSource, Failpoint: "move-closed"},
	{Name: "read the closed source's position", Run: (*Attempt).readPosition},
	{Name: "record the closing", Run: (*Attempt).recordClosing},
}

// Open undoes the closing of a source that decides.
var Open = []Step{
	{Name: "end the closing", Run: (*Attempt).endClosing},
	{Name: "open the source", Run: (*Attempt).openSource, Failpoint: "move-opened"},
	{Name: "forget the key", Run: (*Attempt).forgetKey},
}

// CutOver takes over from the source. It begins in the phase Following, with a new key.
var CutOver = Procedure{
	Prepare: slices.Concat(Close[:1], []Step{
		{Name: "stop passing calls through", Run: (*Attempt).stopPassing},
	}, Close[1:], []Step{
		// A lease that ran out under the fence would be revoked as soon as that is lifted,
		// and take a revision. This ends those that are due, and extends the rest.
		{Name: "extend the source's leases", Run: (*Attempt).renewLeases},
		{Name: "store most of the leases", Run: (*Attempt).storeLeases},
		{Name: "check the closing", Run: (*Attempt).checkClosed},
	}),
	Held: []Step{
		{Name: "begin the cut-over", Run: (*Attempt).beginCutOver, Failpoint: "move-holding"},
		{Name: "await the members' promises", Run: (*Attempt).awaitPromises},
		{Name: "fence the source", Run: (*Attempt).fence, Failpoint: "move-fenced"},
		{Name: "read the final revision", Run: (*Attempt).readRevision},
		{Name: "renew the source's leases", Run: (*Attempt).renewLeases},
		{Name: "await the copy", Run: (*Attempt).awaitCopy},
		{Name: "store the leases", Run: (*Attempt).storeLeases},
		{Name: "check the fence", Run: (*Attempt).checkFence},
		{Name: "check the revision under the fence", Run: (*Attempt).checkRevision},
		{Name: "take over", Run: (*Attempt).own, Failpoint: "move-owned"},
	},
}

func (a *Attempt) storeKey(ctx context.Context) error {
	return a.begin(ctx, &recordpb.MoveCommand{Key: string(a.Key), Op: &recordpb.MoveCommand_Close{Close: true}})
}

func (a *Attempt) stopPassing(ctx context.Context) error { return a.Closer.StopPassing(ctx) }

func (a *Attempt) closeSource(ctx context.Context) error {
	return a.Closer.Close(ctx, a.Key, a.MayClose)
}

func (a *Attempt) recordClosing(ctx context.Context) error {
	closed := &recordpb.MoveSource{ClusterId: a.Reached.ClusterID, Index: a.Reached.Index}
	return a.Log.Propose(ctx, a.At, &recordpb.MoveCommand{Op: &recordpb.MoveCommand_Closed{Closed: closed}})
}

// endClosing keeps a former leader from cutting over to a source that is being opened.
func (a *Attempt) endClosing(ctx context.Context) error {
	if s := a.Log.State(); s.Stamp == a.At && (s.Phase == move.Seeding || s.Phase == move.Diverged) {
		return nil
	}
	return a.begin(ctx, &recordpb.MoveCommand{Op: &recordpb.MoveCommand_Abort{Abort: true}})
}

func (a *Attempt) openSource(ctx context.Context) error {
	return a.Closer.Open(ctx, a.At, a.mayOpen)
}

func (a *Attempt) forgetKey(ctx context.Context) error { return a.ForgetKey(ctx, "") }

// ForgetKey takes the key out of the move's state. A reason says why a source that was
// owed a closing has been left open.
func (a *Attempt) ForgetKey(ctx context.Context, reason string) error {
	return a.Log.Propose(ctx, a.At, &recordpb.MoveCommand{Key: string(a.Key), Op: &recordpb.MoveCommand_ForgetKey{ForgetKey: reason}})
}

func (a *Attempt) renewLeases(ctx context.Context) (err error) {
	a.TTLs, err = a.Source.RenewAll(ctx)
	return err
}

func (a *Attempt) storeLeases(ctx context.Context) error {
	return a.Log.ReplaceLeases(ctx, a.At, a.TTLs)
}

func (a *Attempt) beginCutOver(ctx context.Context) error {
	return a.begin(ctx, &recordpb.MoveCommand{Op: &recordpb.MoveCommand_CutOver{CutOver: true}})
}

func (a *Attempt) awaitPromises(ctx context.Context) error { return a.Log.AwaitPromises(ctx) }

func (a *Attempt) ownFence() uint64 { return uint64(move.FenceOf(a.ClusterID, a.At.Attempt)) }

func (a *Attempt) fence(ctx context.Context) error { return a.Source.Fence(ctx, a.ownFence()) }

func (a *Attempt) awaitCopy(ctx context.Context) error {
	return a.Log.AwaitCopy(ctx, a.Reached.Revision)
}

func (a *Attempt) checkClosed(ctx context.Context) error { return a.Closer.CheckClosed(ctx, a.Key) }

// checkFence makes sure that the fence has held. Anyone with the root role can
// disarm it, and etcd 3.5 drops it when another alarm changes.
func (a *Attempt) checkFence(ctx context.Context) error {
	alarms, err := a.Source.Alarms(ctx)
	switch {
	case err != nil:
		return err
	case !slices.ContainsFunc(alarms, func(alarm *pb.AlarmMember) bool { return alarm.MemberID == a.ownFence() }):
		return errors.New("someone has disarmed it")
	case slices.ContainsFunc(alarms, func(alarm *pb.AlarmMember) bool { return alarm.Alarm != pb.AlarmType_CORRUPT }):
		return errors.New("the source has raised a NOSPACE alarm")
	}
	return nil
}

func (a *Attempt) own(ctx context.Context) error {
	return a.Log.Propose(ctx, a.At, &recordpb.MoveCommand{Op: &recordpb.MoveCommand_Own{Own: a.Reached.Revision}})
}
