package version

import "github.com/rungkv/rung/modules/core/consensus"

// Local is what a member knows about itself.
type Local struct {
	ID consensus.ID
	// Range is that of the running binary.
	Range Range
	// Storage is the storage version on its disk.
	Storage Version
	// Leader says that it believes that it leads.
	Leader bool
	// Announced says that it has applied an announcement which it proposed
	// since it last started.
	Announced bool
}

// Action is a kind of duty.
type Action uint8

// The actions, each with its steps.
const (
	// Rest: wait for the state or the leader to change.
	Rest Action = iota
	// Initialize: propose [State.Initialize] with the duty's version.
	Initialize
	// Announce: propose [State.Announce].
	Announce
	// Stamp: raise the storage version to the duty's.
	Stamp
	// Promise: propose [State.Promise] for the raise with the duty's index and
	// version.
	Promise
	// Migrate: rewrite the data for the duty's version, sync it, cut the log
	// through the duty's index, and lower the storage version.
	Migrate
	// Report: propose [State.Migrated] with the duty's index and version.
	Report
	// Retract: sync the state, and lower the storage version to the duty's.
	// It undoes the stamp of a raise that was abandoned.
	Retract
)

// Duty is what a member does next.
type Duty struct {
	Action  Action
	Version Version
	Index   consensus.Index
}

// Duty decides a member's next step from the state that it has applied. The
// member asks again when that step is done or has failed.
func (s State) Duty(l Local) Duty {
	m, found := s.Member(l.ID)
	switch {
	case !found:
		return Duty{}
	case s.Cluster.IsZero() && l.Leader:
		return Duty{Action: Initialize, Version: l.Range.Oldest}
	case !l.Announced || m.Range != l.Range:
		// A crash can take the state back to before a raise for which this
		// member promised. Its own announcement comes later in the log than
		// anything it saw before the crash, so nothing is lowered until then.
		return Duty{Action: Announce}
	case s.Cluster.IsZero():
		return Duty{}
	case m.Migrating != 0 && s.Cluster.Less(l.Storage):
		return Duty{Action: Migrate, Version: s.Cluster, Index: m.Migrating}
	case m.Migrating != 0:
		return Duty{Action: Report, Version: s.Cluster, Index: m.Migrating}
	case s.Raise.Open() && l.Storage.Less(s.Raise.Target):
		return Duty{Action: Stamp, Version: s.Raise.Target}
	case s.Raise.Open() && !m.Promised:
		return Duty{Action: Promise, Version: s.Raise.Target, Index: s.Raise.Name}
	case !s.Raise.Open() && s.Cluster.Less(l.Storage):
		return Duty{Action: Retract, Version: s.Cluster}
	default:
		return Duty{}
	}
}

// Standing is how far one member is with its duties, by its own account.
type Standing struct {
	// Cluster and LastRaise are as it has applied them.
	Cluster   Version         `json:"cluster"`
	LastRaise consensus.Index `json:"last_raise"`
	Storage   Version         `json:"storage"`
	// Idle says that it has no duty.
	Idle bool `json:"idle"`
}

// Standing describes a member that has applied s and has no duty in hand.
func (s State) Standing(l Local) Standing {
	return Standing{Cluster: s.Cluster, LastRaise: s.LastRaise, Storage: l.Storage, Idle: s.Duty(l).Action == Rest}
}

// Settled reports whether a member has done its part in s, the newest state.
// While a hold or a downgrade lasts, a settled member's storage version does
// not rise, so it can be restarted on the cluster version's release.
func (s State) Settled(id consensus.ID, its Standing) bool {
	m, found := s.Member(id)
	return found && m.Migrating == 0 && !s.Raise.Open() &&
		its == Standing{Cluster: s.Cluster, LastRaise: s.LastRaise, Storage: s.Cluster, Idle: true}
}
