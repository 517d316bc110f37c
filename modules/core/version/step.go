package version

import "github.com/rungkv/rung/modules/core/consensus"

// Local is what a member knows about itself.
type Local struct {
	ID consensus.ID
	// Range is the range of the running binary.
	Range Range
	// Storage is the storage version on the member's disk.
	Storage Version
	// Leader is true if the member believes that it is the leader.
	Leader bool
	// Announced is true once the member has applied an announcement that it
	// proposed since it last started.
	Announced bool
}

// Action is the kind of a [Step].
type Action uint8

// The actions, each with what the member must do for it.
const (
	// Wait: do nothing until the state or the leader changes.
	Wait Action = iota
	// Initialize: propose [State.Initialize] with the step's version.
	Initialize
	// Announce: propose [State.Announce].
	Announce
	// Stamp: raise the storage version to the step's version.
	Stamp
	// Promise: propose [State.Promise] for the raise with the step's index and
	// version.
	Promise
	// Migrate: rewrite the data for the step's version, sync it, cut the log
	// through the step's index, and lower the storage version.
	Migrate
	// Report: propose [State.Migrated] with the step's index and version.
	Report
	// Retract: sync the state, and lower the storage version to the step's
	// version. This undoes the Stamp of a raise that was abandoned.
	Retract
)

// Step is what a member does next to keep its data and its announced range in
// line with the cluster version.
type Step struct {
	Action  Action
	Version Version
	Index   consensus.Index
}

// NextStep decides a member's next step from the state that it has applied.
// The member asks again when that step is done or has failed.
func (s State) NextStep(l Local) Step {
	m, found := s.Member(l.ID)
	switch {
	case !found:
		return Step{}
	case s.Cluster.IsZero() && l.Leader:
		return Step{Action: Initialize, Version: l.Range.Oldest}
	case !l.Announced || m.Range != l.Range:
		// A crash can take the applied state back to before a raise for which
		// this member promised, and lowering the storage version would then
		// break that promise. The member's new announcement comes later in the
		// log than anything it saw before the crash, so it applies that first.
		return Step{Action: Announce}
	case s.Cluster.IsZero():
		return Step{}
	case m.Migrating != 0 && s.Cluster.Less(l.Storage):
		return Step{Action: Migrate, Version: s.Cluster, Index: m.Migrating}
	case m.Migrating != 0:
		return Step{Action: Report, Version: s.Cluster, Index: m.Migrating}
	case s.Raise.Open() && l.Storage.Less(s.Raise.Target):
		return Step{Action: Stamp, Version: s.Raise.Target}
	case s.Raise.Open() && !m.Promised:
		return Step{Action: Promise, Version: s.Raise.Target, Index: s.Raise.Name}
	case !s.Raise.Open() && s.Cluster.Less(l.Storage):
		return Step{Action: Retract, Version: s.Cluster}
	default:
		return Step{}
	}
}

// Progress is a member's own report of how far it has followed the cluster
// version.
type Progress struct {
	// Cluster and LastRaise are from the state that the member has applied.
	Cluster   Version         `json:"cluster"`
	LastRaise consensus.Index `json:"last_raise"`
	Storage   Version         `json:"storage"`
	// Idle is true if the member has no step to take.
	Idle bool `json:"idle"`
}

// Progress describes a member that has applied s and is not in the middle of a
// step.
func (s State) Progress(l Local) Progress {
	return Progress{Cluster: s.Cluster, LastRaise: s.LastRaise, Storage: l.Storage, Idle: s.NextStep(l).Action == Wait}
}

// Settled reports whether a member has taken every step that s, the newest
// state, asks of it. While a hold or a downgrade lasts, a settled member's
// storage version does not rise, so it can be restarted on the cluster
// version's release.
func (s State) Settled(id consensus.ID, its Progress) bool {
	m, found := s.Member(id)
	return found && m.Migrating == 0 && !s.Raise.Open() &&
		its == Progress{Cluster: s.Cluster, LastRaise: s.LastRaise, Storage: s.Cluster, Idle: true}
}
