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
	// Detached decides, and keeps the source fenced.
	Detached
	// Finalized has no more to do with the source.
	Finalized
)

var phaseNames = [...]string{"none", "seeding", "following", "diverged", "cutting-over", "trailing", "returning", "detached", "finalized"}

func (p Phase) String() string { return phaseNames[p] }

// Active reports whether a move has begun and has not ended.
func (p Phase) Active() bool { return p != None && p != Finalized }

// Owns reports whether the cluster takes writes of its own.
func (p Phase) Owns() bool { return !p.Active() || p == Trailing || p == Detached }

// Mirrors reports whether the source decides, and the copy keeps up with it.
func (p Phase) Mirrors() bool { return p == Following || p == CuttingOver }

// Replays reports whether the source is being kept up with this cluster.
func (p Phase) Replays() bool { return p == Trailing || p == Returning }

// Attempt numbers the seedings, cut-overs and returns of one cluster.
type Attempt uint32

// Stamp tells the states of a move apart.
type Stamp struct {
	// Attempt is the latest that has begun.
	Attempt Attempt
	// Began is the attempt with which the cluster last began to follow: a
	// seeding, or a return.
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
	// Reason says why the phase is Diverged or Detached.
	Reason string
}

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
