// Package faults takes a cluster through a seeded random plan: changes of
// version and other work of an operator, each while something goes wrong.
//
// [Generate] makes a [Plan] of a seed, and [Run] performs it on real processes
// or in the simulator. A plan is plain data, so one that has found a defect is
// kept as JSON and outlives any change to the generator.
package faults

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rungkv/rung/internal/cluster"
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
)

// The maintenance that comes between changes of version.
const (
	Compact    Action = "compact"
	Defragment Action = "defragment"
	MoveLeader Action = "move the leader"
	// CatchUp keeps a member away until it needs a snapshot.
	CatchUp Action = "catch up by snapshot"
	// Add starts a new member, which the next step's Remove balances.
	Add        Action = "add a voter"
	AddLearner Action = "add and promote a learner"
	Remove     Action = "remove a member"
	// Force loses every member but one, which forms a new cluster that grows again.
	Force Action = "force a new cluster"
)

// Kind is a way in which things go wrong.
type Kind string

// The kinds of fault. Those that name no other target hit one member.
const (
	Kill      Kind = "kill -9"
	KillAll   Kind = "kill -9 of all"
	Failpoint Kind = "failpoint"
	Pause     Kind = "pause"
	Isolate   Kind = "partition"
	Deafen    Kind = "partition inwards"
	Mute      Kind = "partition outwards"
	CutLink   Kind = "partition from one peer"
	HangDisk  Kind = "hanging disk"
	FullDisk  Kind = "full disk"
	PowerCut  Kind = "power cut"
	Blackout  Kind = "power cut of all"
)

// Pick chooses a member when the time comes: the leader, or else one by its
// place among the members.
type Pick int

// Leader picks whichever member leads.
const Leader Pick = -1

func (p Pick) String() string {
	if p == Leader {
		return "the leader"
	}
	return fmt.Sprintf("member %d", int(p))
}

// Fault is what goes wrong during one step.
type Fault struct {
	Kind   Kind
	Victim Pick
	// After is counted from the start of the action.
	After, Lasts time.Duration
	// At is where a [Failpoint] kills.
	At cluster.Step
	// Torn makes a power cut keep a random part of what was not synced.
	Torn bool
}

func (f Fault) String() string {
	text := string(f.Kind)
	if f.At != "" {
		text += " " + string(f.At)
	}
	if f.Torn {
		text += ", torn"
	}
	return fmt.Sprintf("%s (%s) after %v for %v", text, f.Victim, f.After, f.Lasts)
}

// Step is an action and the faults that run beside it.
type Step struct {
	Action Action
	// Release is the target of a change of version.
	Release cluster.Release `json:",omitempty"`
	// Member is the one that the action takes, or takes first.
	Member Pick
	// Spare is how many members an Upgrade or a RollBack leaves as they are.
	Spare int `json:",omitempty"`
	// Loss belongs to [Force].
	Loss   *Loss   `json:",omitempty"`
	Faults []Fault `json:",omitempty"`
	// Settles is the cluster version that must follow. If it is empty, the next step
	// begins while the version may still be changing.
	Settles cluster.Release `json:",omitempty"`
}

func (s Step) String() string {
	text := string(s.Action)
	if s.Release != "" {
		text += " to " + string(s.Release)
	}
	if s.Spare > 0 {
		text += fmt.Sprintf(" all but %d", s.Spare)
	}
	text += fmt.Sprintf(" (%s)", s.Member)
	if s.Loss != nil {
		text += "; " + s.Loss.String()
	}
	for _, f := range s.Faults {
		text += "; " + f.String()
	}
	return text
}

// Sequence is steps that belong together, such as those of an upgrade. It leaves
// every member on the release that its last step settles on, with no hold and no downgrade.
type Sequence []Step

// Plan is all that a seed decides.
type Plan struct {
	Seed               uint64
	Backend, Consensus string
	Members            int
	Start              cluster.Release
	// Heartbeat is Raft's, by which the durations of the faults are scaled.
	Heartbeat time.Duration
	// ShortLog makes members cut their logs often. Otherwise a crash leaves them
	// much to apply again.
	ShortLog  bool       `json:",omitempty"`
	Auth      bool       `json:",omitempty"`
	TLS       bool       `json:",omitempty"`
	Sequences []Sequence `json:",omitempty"`
	// Move takes the place of the sequences.
	Move *MovePlan `json:",omitempty"`
}

// Steps returns the steps of all the sequences.
func (p Plan) Steps() []Step { return slices.Concat(p.Sequences...) }

func (p Plan) String() string {
	lines := []string{fmt.Sprintf("plan %d: %d members on %s, %s and %s, short log %t", p.Seed, p.Members, p.Start, p.Backend, p.Consensus, p.ShortLog)}
	if p.Move != nil {
		lines = append(lines, p.Move.String())
	}
	for i, step := range p.Steps() {
		lines = append(lines, fmt.Sprintf("%3d. %s", i+1, step))
	}
	return strings.Join(lines, "\n")
}

// flags returns the servers' flags.
func (p Plan) flags() []string {
	flags := []string{fmt.Sprint("--lease-checkpoint-interval=", 8*p.Heartbeat)}
	if p.ShortLog {
		flags = append(flags, "--snapshot-count=30", "--snapshot-catchup-entries=5")
	}
	return flags
}
