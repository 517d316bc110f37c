package move

import (
	"cmp"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/core/consensus"
)

// ErrOvertaken refuses a command that was decided in a state that is now over.
var ErrOvertaken = status.Error(codes.Aborted, "rung: the move has gone on since this step was decided")

// within allows a command of the present attempt, in one of the phases.
func (s State) within(at Stamp, phases ...Phase) error {
	if at != s.Stamp || !slices.Contains(phases, s.Phase) {
		return ErrOvertaken
	}
	return nil
}

// across allows a command of any attempt since the copying began, in one of the
// phases. The mirror and the trail go on while attempts begin and are aborted.
func (s State) across(at Stamp, phases ...Phase) error {
	return s.within(Stamp{Attempt: s.Attempt, Began: at.Began}, phases...)
}

// The transitions follow. After an error their State is not to be used.

// Seed begins a seeding. Only an operator makes a cluster give up a copy that has
// diverged or was abandoned, and any source will then do.
func (s State) Seed(at Stamp, anySource bool) (State, error) {
	err := s.within(at, None, Seeding, Following)
	if anySource {
		s.Source, err = Source{}, s.within(at, Diverged, Abandoned)
	}
	s.Attempt++
	s.Phase, s.Began, s.Pieces, s.Verified, s.Reason = Seeding, s.Attempt, 0, 0, ""
	return s, err
}

// Clear gives up the former copy, before the first piece.
func (s State) Clear(at Stamp) (State, error) {
	if s.Pieces > 0 {
		return s, ErrOvertaken
	}
	s.Whole = false
	return s, s.within(at, Seeding)
}

// Piece counts the next part of the snapshot.
func (s State) Piece(at Stamp, number uint64) (State, error) {
	if number != s.Pieces {
		return s, ErrOvertaken
	}
	s.Whole, s.Pieces = false, number+1
	return s, s.within(at, Seeding)
}

// Seeded ends a seeding that has stored all its pieces.
func (s State) Seeded(at Stamp, pieces uint64, revision int64, source Source) (State, error) {
	if pieces == 0 || pieces != s.Pieces {
		return s, ErrOvertaken
	}
	err := s.within(at, Seeding)
	s.Phase, s.Whole, s.Snapshot, s.Source = Following, true, revision, source
	return s, err
}

// Mirror allows the source's changes into the copy.
func (s State) Mirror(at Stamp) error { return s.across(at, Following, CuttingOver) }

// Reconcile allows the source's leases, users and roles into the copy. What was
// read before a cut-over must not undo what is read under its fence.
func (s State) Reconcile(at Stamp) error { return s.within(at, Seeding, Following, CuttingOver) }

// Verify records that the copy was equal at a revision.
func (s State) Verify(at Stamp, revision int64, sourceIndex uint64) (State, error) {
	s.Verified, s.Source.Index = max(s.Verified, revision), max(s.Source.Index, sourceIndex)
	return s, s.Mirror(at)
}

// Diverge stops following a source that does not continue the copy.
func (s State) Diverge(at Stamp, reason string) (State, error) {
	err := s.across(at, Seeding, Following, CuttingOver)
	s.Phase, s.Promised, s.Closed, s.Reason = Diverged, nil, false, reason
	return s, err
}

// Close begins to close the source. A closing that has begun keeps its key.
func (s State) Close(at Stamp, key Key) (State, error) {
	if key == "" || s.Key != "" && (s.Key != key || s.Phase == Following) {
		return s, ErrOvertaken
	}
	err := s.within(at, Following, Trailing, Detached, AwaitingRestore)
	s.Key, s.Closed, s.Attempt = key, false, s.Attempt+1
	return s, err
}

// FinishClosing records the source that has been closed.
func (s State) FinishClosing(at Stamp, source Source) (State, error) {
	if s.Key == "" {
		return s, ErrOvertaken
	}
	s.Closed, s.Source = true, source
	return s, s.within(at, Following, Trailing, Detached, AwaitingRestore)
}

// ForgetKey records that the source is open again, or closed for good. A reason says
// why a source that was owed a closing has been left open.
func (s State) ForgetKey(at Stamp, key Key, reason string) (State, error) {
	if key != s.Key {
		return s, ErrOvertaken
	}
	s.Key, s.Closed, s.Reason = "", false, cmp.Or(reason, s.Reason)
	return s, s.within(at, Seeding, Following, Diverged, Finalized)
}

// CutOver begins a cut-over.
func (s State) CutOver(at Stamp) (State, error) {
	err := s.within(at, Following)
	s.Phase, s.Attempt = CuttingOver, s.Attempt+1
	return s, err
}

// Promise records that a member has no request on its way to the source, and
// sends none until this cut-over ends.
func (s State) Promise(at Stamp, member consensus.ID) (State, error) {
	if !slices.Contains(s.Promised, member) {
		s.Promised = append(slices.Clip(s.Promised), member)
	}
	return s, s.within(at, CuttingOver)
}

// Awaited returns those of the members that have yet to promise.
func (s State) Awaited(members []consensus.ID) []consensus.ID {
	return slices.DeleteFunc(slices.Clone(members), func(id consensus.ID) bool { return slices.Contains(s.Promised, id) })
}

// Own takes over at the source's final revision, which the store has reached.
func (s State) Own(at Stamp, members []consensus.ID, final, revision int64) (State, error) {
	if len(s.Awaited(members)) > 0 || final != revision {
		return s, ErrOvertaken
	}
	err := s.within(at, CuttingOver)
	s.Phase, s.Promised, s.Final, s.Trailed = Trailing, nil, final, final
	return s, err
}

// Abort ends a closing, a cut-over or a return. The side that decided before it goes on
// deciding.
func (s State) Abort(at Stamp) (State, error) {
	if s.Phase == Following && s.Key != "" {
		// A leader that is still closing must not go on to cut over.
		err := s.within(at, Following)
		s.Closed, s.Attempt = false, s.Attempt+1
		return s, err
	}
	err := s.within(at, CuttingOver, Returning)
	if s.Promised = nil; s.Phase == CuttingOver {
		s.Phase, s.Closed = Following, false
	} else {
		s.Phase = Trailing
	}
	return s, err
}

// Trail records that the source has the same history through a revision.
func (s State) Trail(at Stamp, revision int64) (State, error) {
	s.Trailed = max(s.Trailed, revision)
	return s, s.across(at, Trailing, Returning)
}

// Slow sets the pause between each member's writes.
func (s State) Slow(at Stamp, micros int64) (State, error) {
	s.PauseMicros = micros
	return s, s.within(at, Trailing)
}

// Detach gives up the trail, or the wait for a restored source.
func (s State) Detach(at Stamp, reason string) (State, error) {
	err := s.across(at, Trailing, Returning, AwaitingRestore)
	s.Phase, s.PauseMicros, s.Reason = Detached, 0, reason
	return s, err
}

// AwaitRestore keeps the history after the store's revision, for a source that is to
// be restored from a later backup.
func (s State) AwaitRestore(at Stamp, revision int64) (State, error) {
	err := s.within(at, Detached)
	s.Phase, s.Trailed, s.Reason = AwaitingRestore, revision, ""
	return s, err
}

// Resume trails a closed source that is equal to the store at a revision.
func (s State) Resume(at Stamp, revision, compacted int64) (State, error) {
	if !s.Closed || revision < compacted {
		return s, ErrOvertaken
	}
	err := s.within(at, Detached, AwaitingRestore)
	s.Attempt++
	s.Phase, s.Began, s.Trailed, s.Reason = Trailing, s.Attempt, revision, ""
	return s, err
}

// Abandon stands down for a source that has been opened, and that has this cluster's
// history through a revision.
func (s State) Abandon(at Stamp, revision int64) (State, error) {
	err := s.within(at, Trailing, Returning, Detached, AwaitingRestore)
	s.Phase, s.Closed, s.Trailed, s.PauseMicros, s.Reason = Abandoned, false, revision, 0, ""
	return s, err
}

// Back begins a return. It needs no promises: apply refuses every write that
// follows this entry, whichever member sends it.
func (s State) Back(at Stamp) (State, error) {
	err := s.within(at, Trailing)
	s.Phase, s.Attempt, s.PauseMicros = Returning, s.Attempt+1, 0
	return s, err
}

// HandBack lets the source decide again, from the revision that the store has.
func (s State) HandBack(at Stamp, final, revision int64) (State, error) {
	if final != revision {
		return s, ErrOvertaken
	}
	err := s.within(at, Returning)
	s.Phase, s.Began, s.Final, s.Closed = Following, s.Attempt, final, false
	return s, err
}

// Finalize ends the move.
func (s State) Finalize(at Stamp) (State, error) {
	err := s.within(at, Detached)
	s.Phase, s.Reason = Finalized, ""
	return s, err
}

// Promote takes over at the store's revision, without the source. With a key, the
// cluster owes the source a closing.
func (s State) Promote(at Stamp, revision int64, key Key) (State, error) {
	if !s.Whole {
		return s, ErrOvertaken
	}
	err := s.within(at, Seeding, Following, Diverged, Abandoned)
	s.Phase, s.Final, s.Key, s.Closed, s.Reason = Finalized, revision, cmp.Or(s.Key, key), false, ""
	if s.Key != "" {
		// A leader that is still opening the source must not go on to forget the key.
		s.Attempt++
	}
	return s, err
}
