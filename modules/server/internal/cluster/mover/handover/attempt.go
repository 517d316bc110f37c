package handover

import (
	"context"
	"errors"
	"fmt"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/server/internal/base/failpoint"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

// Log is this cluster.
type Log interface {
	State() move.State
	// Latest returns the state after a read barrier.
	Latest(context.Context) (move.State, error)
	Revision() int64
	Propose(context.Context, move.Stamp, *recordpb.MoveCommand) error
	AwaitPromises(context.Context) error
	AwaitCopy(ctx context.Context, revision int64) error
	ReplaceLeases(context.Context, move.Stamp, source.TTLs) error
}

// Source is a member of the source.
type Source interface {
	Position(context.Context) (source.Position, error)
	Header(context.Context) (*pb.ResponseHeader, error)
	RenewAll(context.Context) (source.TTLs, error)
	Alarms(context.Context) ([]*pb.AlarmMember, error)
	Fence(ctx context.Context, id uint64) error
}

// Guard has to pass before each request of a closing or an opening. Those take many, and
// a leader that has been replaced would otherwise undo the work of the next.
type Guard func(context.Context) error

// Closer closes and opens the source.
type Closer interface {
	// StopPassing returns once no node passes clients' calls through to the source.
	StopPassing(context.Context) error
	// Close gives the closed source this cluster's users and roles.
	Close(context.Context, move.Key, Guard) error
	// CheckClosed fails if someone has opened the source.
	CheckClosed(context.Context, move.Key) error
	Open(context.Context, move.Stamp, Guard) error

	// Begun reports whether any move has begun to close the source.
	Begun(context.Context) (bool, error)
	// Abandoned reports whether the operator has gone back to the source.
	Abandoned(context.Context) (bool, error)
	// Seal is Close for a move that has ended.
	Seal(context.Context, move.Key, Guard) error
}

// Trail is the replay into the source.
type Trail interface {
	// Drain gives the source all keys and leases through a revision, renews the leases,
	// and keeps the replay paused until ctx ends.
	Drain(ctx context.Context, revision int64) error
	// Unbroken fails if a request of the replay has had an unknown outcome.
	Unbroken() error
}

// Attempt is one run of a procedure.
type Attempt struct {
	ClusterID uint64
	Log       Log
	Source    Source
	Closer    Closer
	// Trail is needed only to go back.
	Trail Trail

	// At stamps the next command. It begins as that of the state in which the
	// procedure was chosen.
	At  move.Stamp
	Key move.Key
	// Reached is where the source was, or has to come, and TTLs are its leases.
	Reached source.Position
	TTLs    source.TTLs
}

// Step is one request.
type Step struct {
	Name string
	Run  func(*Attempt, context.Context) error
	// Failpoint, if there is one, is reached after it.
	Failpoint failpoint.Name
}

// Procedure is a hand-over.
type Procedure struct {
	// Prepare runs while clients go on. The first step of Held holds their writes.
	Prepare, Held []Step
}

// Run takes steps until one fails.
func (a *Attempt) Run(ctx context.Context, steps []Step) error {
	for _, step := range steps {
		if err := step.Run(a, ctx); err != nil {
			return stepError{step.Name, err}
		}
		if step.Failpoint != "" {
			failpoint.Reach(step.Failpoint)
		}
	}
	return nil
}

type stepError struct {
	step  string
	cause error
}

func (e stepError) Error() string { return e.step + ": " + source.Explain(e.cause) }
func (e stepError) Unwrap() error { return e.cause }

// Hold takes the steps in which writes are held, for no longer than limit. If one
// fails, it aborts the attempt: whichever of the two endings is first in the log counts.
func (a *Attempt) Hold(term context.Context, limit time.Duration, steps []Step) (held time.Duration, err error) {
	began, owned := time.Now(), a.Log.State().Phase.Owns()
	ctx, cancel := context.WithTimeout(term, limit)
	defer cancel()
	if err = a.Run(ctx, steps); err == nil {
		return time.Since(began), nil
	}
	cause := "failed"
	if ctx.Err() != nil {
		cause = "ran out of time"
	}
	aborting := a.abort(term)
	held = time.Since(began)
	switch now := a.Log.State().Phase; {
	case aborting != nil && !errors.Is(aborting, move.ErrOvertaken):
		return held, fmt.Errorf("%w, and the outcome is unknown; run the step again", err)
	case owned && now == move.Following, !owned && now.TakenOver():
		return held, nil
	}
	return held, fmt.Errorf("the attempt %s and was aborted after %s (%w); nothing has changed, and the step can be run again",
		cause, held.Round(time.Millisecond), err)
}

func (a *Attempt) abort(ctx context.Context) error {
	return a.Log.Propose(ctx, a.At, &recordpb.MoveCommand{Op: &recordpb.MoveCommand_Abort{Abort: true}})
}

// MayClose is the [Guard] of a closing.
func (a *Attempt) MayClose(ctx context.Context) error {
	return a.lasts(ctx, func(s move.State) bool { return s.Phase == move.Following || s.Phase.TakenOver() || s.OwesClosing() })
}

func (a *Attempt) mayOpen(ctx context.Context) error { return a.lasts(ctx, move.State.OwesOpening) }

func (a *Attempt) lasts(ctx context.Context, wanted func(move.State) bool) error {
	s, err := a.Log.Latest(ctx)
	if err == nil && (s.Stamp != a.At || s.Key != a.Key || !wanted(s)) {
		return move.ErrOvertaken
	}
	return err
}

// begin commits a command that starts a new attempt. It advances the stamp even if the
// outcome is unknown, so that an abort names the new attempt if that has begun.
func (a *Attempt) begin(ctx context.Context, c *recordpb.MoveCommand) error {
	from := a.At
	a.At.Attempt++
	return a.Log.Propose(ctx, from, c)
}

func (a *Attempt) readPosition(ctx context.Context) (err error) {
	a.Reached, err = a.Source.Position(ctx)
	return err
}

func (a *Attempt) readRevision(ctx context.Context) error {
	header, err := a.Source.Header(ctx)
	a.Reached.Revision = header.GetRevision()
	return err
}

// checkRevision fails unless the source is at the revision that it was to reach.
func (a *Attempt) checkRevision(ctx context.Context) error {
	now, err := a.Source.Header(ctx)
	if err == nil && now.GetRevision() != a.Reached.Revision {
		return fmt.Errorf("the source is at revision %d, and not at %d", now.GetRevision(), a.Reached.Revision)
	}
	return err
}
