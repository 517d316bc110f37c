package admin

import (
	"context"
	"time"
)

// Move implements [Service].
func (c *Client) Move(ctx context.Context, request MoveRequest) (*MoveReport, error) {
	return call[MoveReport](ctx, c, "Move", request)
}

// MoveStep is something that an operator does to a move.
type MoveStep string

// The steps.
const (
	// MoveCutover takes over from the source, which then trails.
	MoveCutover MoveStep = "cutover"
	// MoveBack lets the source decide again.
	MoveBack MoveStep = "back"
	// MoveFinalize ends the move, and leaves the source closed.
	MoveFinalize MoveStep = "finalize"
	// MovePromote takes over from a source that is lost.
	MovePromote MoveStep = "promote"
	// MoveReseed copies the side that decides again. It discards a copy that has
	// diverged or was abandoned, and prepares a broken trail for a restored source.
	MoveReseed MoveStep = "reseed"
)

// MoveRequest asks for a step.
type MoveRequest struct {
	Step MoveStep `json:"step"`
	// DryRun makes the checks only.
	DryRun bool `json:"dry_run,omitempty"`
	// Force turns the blockers that an operator may overrule into notes.
	Force bool `json:"force,omitempty"`
}

// MoveReport is the result of a step.
type MoveReport struct {
	// Blockers are the reasons for which the step was not taken.
	Blockers []string `json:"blockers,omitempty"`
	// Notes say what was checked and what was done.
	Notes []string `json:"notes,omitempty"`
	// Done says that the step has been taken, now or earlier.
	Done bool `json:"done"`
	// Held is the time for which the step held clients' writes.
	Held time.Duration `json:"held_ns,omitempty"`
}

// MovePhase is how far a move has come.
type MovePhase string

// The phases. The source decides until MoveTrailing.
const (
	// MoveSwapping begins a replacement in place, and lasts until every node runs Rung.
	MoveSwapping    MovePhase = "swapping"
	MoveSeeding     MovePhase = "seeding"
	MoveFollowing   MovePhase = "following"
	MoveDiverged    MovePhase = "diverged"
	MoveCuttingOver MovePhase = "cutting-over"
	MoveTrailing    MovePhase = "trailing"
	MoveReturning   MovePhase = "returning"
	MoveDetached    MovePhase = "detached"
	MoveFinalized   MovePhase = "finalized"
	// In MoveAwaitingRestore this cluster decides. The source trails again once it has been
	// restored from a backup of this cluster.
	MoveAwaitingRestore MovePhase = "awaiting-restore"
	// MoveAbandoned serves nothing, because the source has been opened again.
	MoveAbandoned MovePhase = "abandoned"
)

// MoveStatus describes a move.
type MoveStatus struct {
	Phase MovePhase `json:"phase"`
	// Source is the value of --follow, and SourceID the ID of that cluster.
	Source   []string `json:"source"`
	SourceID ID       `json:"source_id,omitempty"`

	// InPlace says that the source is an etcd that is replaced in place. Nodes are then
	// its members, sorted by name.
	InPlace bool   `json:"in_place,omitempty"`
	Nodes   []Node `json:"nodes,omitempty"`

	// Revision is this cluster's, and SourceRevision the last seen of the source.
	Revision       int64 `json:"revision"`
	SourceRevision int64 `json:"source_revision"`
	// Lag is the number of revisions by which the side that does not decide trails.
	Lag int64 `json:"lag"`
	// Verified is the last revision at which both sides were found equal.
	Verified int64 `json:"verified"`

	// Closed says that the source refuses all clients but this cluster. It is not known
	// once the move is over.
	Closed bool `json:"closed,omitempty"`

	// Progress says how far a seeding is, such as "downloading the snapshot, 40%".
	Progress string `json:"progress,omitempty"`
	// Problems are the failures that keep the move from going on.
	Problems []string `json:"problems,omitempty"`
}

func (m *MoveStatus) advice() string {
	switch {
	case m.Phase == MoveDiverged:
		return "To keep this copy and serve it, run `rungctl move promote`. To discard it and copy the source again, run `rungctl move reseed`."
	case m.Phase == MoveAbandoned:
		return "The source decides, and this cluster serves nothing. If the source still refuses clients, run `rungctl move abandon` on it again. `rungctl move missing` prints the writes that the source lacks. " +
			"To discard them and follow again, run `rungctl move reseed`."
	case m.Phase == MoveDetached:
		return "The source trails no longer. To have a way back again, run `rungctl move reseed`. To stay, run `rungctl move finalize`."
	case m.Phase == MoveAwaitingRestore:
		return "Save a backup of this cluster, restore it on every member of the source, and start them at the same URLs. The trail then resumes by itself."
	case m.Phase == MoveFinalized && len(m.Problems) > 0:
		return "The move is over, but its source may take writes. Mend the move's problem, or stop the source for good; then remove the --follow flags."
	case m.Phase == MoveFinalized:
		return "The move is over. Stop the source, and remove the --follow flags when the members next restart."
	case len(m.Problems) > 0 && m.Phase == MoveFollowing:
		return "Mend the move's problem; the members keep trying. If the source is lost for good, run `rungctl move promote`."
	case len(m.Problems) > 0:
		return "Mend the move's problem; the members keep trying."
	case m.Phase == MoveSeeding:
		return "Wait for the copy of the source. Keep clients on the source until then."
	case m.Phase == MoveFollowing:
		return "Move every client to this cluster, then run `rungctl move cutover`."
	case m.Phase == MoveTrailing:
		return "To keep this cluster, run `rungctl move finalize`. To return to the source, run `rungctl move back`."
	default:
		return "Wait: the two clusters are handing over."
	}
}
