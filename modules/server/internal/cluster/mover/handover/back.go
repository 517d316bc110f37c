package handover

import (
	"context"

	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
)

// Back lets the source decide again. It begins in the phase Trailing, with the stored
// key, and leaves the source to be opened.
var Back = Procedure{
	Prepare: []Step{
		{Name: "give the source most changes to users", Run: (*Attempt).recordUsers},
	},
	Held: []Step{
		{Name: "begin the return", Run: (*Attempt).beginReturn, Failpoint: "move-holding"},
		{Name: "give the source the users", Run: (*Attempt).recordUsers},
		{Name: "drain the replay", Run: (*Attempt).drain},
		{Name: "check the source's alarms", Run: (*Attempt).checkAlarms},
		{Name: "check the source's revision", Run: (*Attempt).checkRevision},
		{Name: "check the replay", Run: (*Attempt).checkTrail, Failpoint: "move-drained"},
		{Name: "hand back", Run: (*Attempt).handBack, Failpoint: "move-returned"},
	},
}

// recordUsers has nothing to do at a cluster version that does not close the source.
func (a *Attempt) recordUsers(ctx context.Context) error {
	if a.Key == "" {
		return nil
	}
	return a.closeSource(ctx)
}

func (a *Attempt) beginReturn(ctx context.Context) error {
	return a.begin(ctx, &recordpb.MoveCommand{Op: &recordpb.MoveCommand_Back{Back: true}})
}

func (a *Attempt) drain(ctx context.Context) error {
	a.Reached.Revision = a.Log.Revision()
	return a.Trail.Drain(ctx, a.Reached.Revision)
}

func (a *Attempt) checkAlarms(ctx context.Context) error {
	alarms, err := a.Source.Alarms(ctx)
	if err != nil {
		return err
	}
	return CheckAlarms(a.ClusterID, a.Log.State(), alarms)
}

func (a *Attempt) checkTrail(context.Context) error { return a.Trail.Unbroken() }

func (a *Attempt) handBack(ctx context.Context) error {
	return a.Log.Propose(ctx, a.At, &recordpb.MoveCommand{Op: &recordpb.MoveCommand_HandBack{HandBack: a.Reached.Revision}})
}
