package move

import (
	"math"

	"github.com/rungkv/rung/modules/core/consensus"
)

// Phase is how far a move has come. The numbers are stored.
type Phase uint32

// The phases.
const (
	// None is a cluster that has never followed another.
	None Phase = iota
	// Seeding copies a snapshot of the source, and serves no data.
	Seeding
	// Following mirrors the source, and forwards writes to it.
	Following
	// Diverged keeps a copy that the source does not continue.
	Diverged
	// CuttingOver holds writes, and fences the source.
	CuttingOver
	// Trailing decides, and replays each revision into the source.
	Trailing
	// Returning holds writes until the source has them all.
	Returning
	// Detached decides, and keeps the source closed and fenced.
	Detached
	// Finalized is the end of the move.
	Finalized
	// AwaitingRestore decides, and keeps its history until the source has been
	// restored from a backup of this cluster.
	AwaitingRestore
	// Abandoned serves nothing, because the operator has gone back to the source.
	Abandoned
)

var phaseNames = [...]string{
	"none", "seeding", "following", "diverged", "cutting-over", "trailing", "returning", "detached", "finalized",
	"awaiting-restore", "abandoned",
}

func (p Phase) String() string { return phaseNames[p] }

// Active reports whether a move has begun and has not ended.
func (p Phase) Active() bool { return p != None && p != Finalized }

// Owns reports whether the cluster takes writes of its own.
func (p Phase) Owns() bool { return !p.Active() || p.TakenOver() && p != Returning }

// TakenOver reports whether the cluster has cut over, and the source may yet decide again.
func (p Phase) TakenOver() bool { return p.Replays() || p == Detached || p == AwaitingRestore }

// Mirrors reports whether the source decides, and the copy keeps up with it.
func (p Phase) Mirrors() bool { return p == Following || p == CuttingOver }

// Replays reports whether the source is being kept up with this cluster.
func (p Phase) Replays() bool { return p == Trailing || p == Returning }

// leavesSourceOpen reports whether the source decides, and no cut-over holds writes.
func (p Phase) leavesSourceOpen() bool { return p == Seeding || p == Following || p == Diverged }

// Attempt numbers the seedings, closings, cut-overs and returns of one cluster.
type Attempt uint32

// Stamp tells the states of a move apart.
type Stamp struct {
	// Attempt is the latest that has begun.
	Attempt Attempt
	// Began is the attempt with which one side last began to copy the other: a
	// seeding, a return, or a trail that was resumed.
	Began Attempt
}

// Source identifies the cluster that is followed.
type Source struct {
	ClusterID uint64
	// Index is a Raft index that it has reached. A cluster that is restored from
	// a backup may keep its ID, but starts a new log.
	Index uint64
}

// State is a move. A published State is not modified.
type State struct {
	Phase Phase
	Stamp
	// Source is zero until the first seeding ends.
	Source Source
	// Promised lists the members that forward nothing more in this cut-over.
	Promised []consensus.ID

	// Whole says that the store holds all of one revision of the source.
	Whole bool
	// Pieces counts the parts of the snapshot that this seeding has stored.
	Pieces uint64
	// Snapshot is the revision at which the latest seeding ended.
	Snapshot int64
	// Final is the last revision that the source decided, once this cluster has
	// taken over, and the last that this cluster decided after a return.
	Final int64
	// Verified is the last revision at which a comparison found the copy equal.
	Verified int64
	// Trailed is the revision through which the source is known to have the same
	// history. The replay needs all that follows it.
	Trailed int64
	// PauseMicros is the time between a member's writes, while the replay has to
	// gain on them.
	PauseMicros int64
	// Reason says why the phase is Diverged or Detached, or why the source was left
	// open when it became Finalized.
	Reason string

	Safeguards
}

// Safeguards keep clients from a closed source and from a stale copy.
type Safeguards struct {
	// Key is this cluster's password on the closed source. It is set before a closing
	// begins, and stays until the source is open again or closed for good.
	Key Key
	// Closed says that the closing was complete, so a source without it was opened
	// by someone else.
	Closed bool
	// Discarded is the last revision of a copy that the operator has replaced.
	Discarded int64
	// PasswordsUnchecked says that the users and roles are the source's, but that no
	// snapshot has confirmed their hashes.
	PasswordsUnchecked bool
}

// Key is a random password.
type Key string

// Holds returns the revision past which the history is kept for the source, if it is.
func (s State) Holds() (revision int64, held bool) {
	return s.Trailed, s.Phase == Trailing || s.Phase == AwaitingRestore
}

// SourceOpen reports whether the source decides, and no closing has begun or is left.
func (s State) SourceOpen() bool { return s.Key == "" && s.Phase.leavesSourceOpen() }

// OwesOpening reports whether the source decides, and may still be closed.
func (s State) OwesOpening() bool { return s.Key != "" && s.Phase.leavesSourceOpen() }

// OwesClosing reports whether the move has ended while the source was out of reach.
func (s State) OwesClosing() bool { return s.Key != "" && s.Phase == Finalized }

// Over reports whether the cluster has no more to do with the source.
func (s State) Over() bool { return !s.Phase.Active() && !s.OwesClosing() }

// NeedsSafeguards reports whether a release that does not close its source could not go
// on with the move: it would be shut out, trust stale hashes, or not know the phase.
func (s State) NeedsSafeguards() bool {
	return s.Phase.Active() && (s.Key != "" || s.PasswordsUnchecked || s.Phase == AwaitingRestore || s.Phase == Abandoned)
}

// KeepsTrail reports whether the trail that ran in s still runs in a later state.
func (s State) KeepsTrail(later State) bool { return later.Phase.Replays() && later.Began == s.Began }

// Continues reports whether a later state is in the same phase of the same attempt.
func (s State) Continues(later State) bool { return later.Phase == s.Phase && later.Stamp == s.Stamp }

// Copied reports whether a revision that the store has reached is the one that
// the source gave to a request, which was forwarded in the state stamped sent.
func (s State) Copied(sent Stamp, revision int64) bool {
	return s.Began == sent.Began && (!s.Phase.Owns() || revision <= s.Final)
}

// Fence is the member ID of a CORRUPT alarm with which a move stops the source.
// Each attempt has its own, so that a late disarm cannot lift a later fence.
type Fence uint64

// FenceOf returns the fence of one of a cluster's attempts.
func FenceOf(clusterID uint64, a Attempt) Fence { return Fence(clusterID<<32 | uint64(a)) }

// FinalFence returns the fence that a cluster never lifts.
func FinalFence(clusterID uint64) Fence { return FenceOf(clusterID, math.MaxUint32) }

// Lifts reports whether f is the fence of an attempt that is over. That stays
// true, so it is safe to act on a state that is out of date.
func (s State) Lifts(clusterID uint64, f Fence) bool {
	a := Attempt(f)
	return f == FenceOf(clusterID, a) && (a < s.Attempt || a == s.Attempt && s.Phase != CuttingOver)
}
