// Package faults takes a cluster through a seeded random plan: changes of
// version and other work of an operator, each while things go wrong.
//
// [Generate] makes a [Plan] of a seed, and [Run] performs it on real processes
// or in the simulator. A plan is plain data, so one that has found a defect is
// kept as JSON and outlives any change to the generator. A plan expects only
// what the docs promise.
package faults

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rungkv/rung/internal/cluster"
)

// Plan is all that a seed decides.
type Plan struct {
	Seed               uint64
	Backend, Consensus string
	// OtherBackend, unless it is empty, is that of every second member.
	OtherBackend string `json:",omitempty"`
	Members      int
	Start        cluster.Release
	// Heartbeat is Raft's, by which the durations of the faults are scaled.
	Heartbeat time.Duration
	// ShortLog makes members cut their logs often. Otherwise a crash leaves them
	// much to apply again.
	ShortLog bool `json:",omitempty"`
	Auth     bool `json:",omitempty"`
	TLS      bool `json:",omitempty"`
	// Flags are further flags of every member.
	Flags     []string `json:",omitempty"`
	Backup    *Backup  `json:",omitempty"`
	Load      Shape
	Sequences []Sequence `json:",omitempty"`
	// Move takes the place of the sequences.
	Move *MovePlan `json:",omitempty"`
}

// Shape is a plan's part of a [load.Config], which explains the fields.
type Shape struct {
	Writers, Registers, ValueSize int
	Interval                      time.Duration
	Rewind                        time.Duration `json:",omitempty"`
	Pinned                        bool          `json:",omitempty"`
	ShortLeases                   bool          `json:",omitempty"`
}

// Sequence is steps that belong together, such as those of an upgrade. It leaves every member
// on the release that its last step settles on, with no hold and no downgrade.
type Sequence []Step

// Step is an action and the faults that run beside it.
type Step struct {
	Action Action
	// Release is the target of a change of version.
	Release cluster.Release `json:",omitempty"`
	// Backend is the target of [Convert].
	Backend string `json:",omitempty"`
	// Member is the one that the action takes, or takes first.
	Member Pick
	// Spare is how many members an Upgrade or a RollBack leaves as they are.
	Spare int `json:",omitempty"`
	// Loss belongs to [Force].
	Loss   *Loss   `json:",omitempty"`
	Faults []Fault `json:",omitempty"`
	// Then is a [KillAll] or a [Blackout] as soon as the action is over. Its victim stays down
	// until the others have served without it.
	Then *Fault `json:",omitempty"`
	// Settles is the cluster and storage version that must follow. If it is empty, the next
	// step begins while they may still be changing.
	Settles cluster.Release `json:",omitempty"`
}

// Pick chooses a member when the time comes: the leader, or else one by its
// place among the members, counted from 0 and round again.
type Pick int

const (
	// Leader picks whichever member leads.
	Leader Pick = -1
	// Joiner makes a fault wait for the start of the member that its action adds.
	Joiner Pick = -2
)

// Steps returns the steps of all the sequences.
func (p Plan) Steps() []Step { return slices.Concat(p.Sequences...) }

// faults returns those of every step. Of a move, it returns those of Rung.
func (p Plan) faults() (all []Fault) {
	for _, step := range p.Steps() {
		all = append(all, step.Faults...)
	}
	if p.Move != nil {
		for _, step := range p.Move.Steps {
			all = append(all, step.OnRung...)
		}
	}
	return all
}

// needsBackup reports whether a step or a fault would mean nothing without one.
func (p Plan) needsBackup() bool {
	return slices.ContainsFunc(p.faults(), Fault.hitsStore) || slices.ContainsFunc(p.Steps(), func(s Step) bool { return s.Action == RestoreFromStore })
}

func (p Plan) String() string {
	lines := []string{
		fmt.Sprintf("plan %d: %d members on %s, %s%s with %s%s%s%s", p.Seed, p.Members, p.Start, p.Backend,
			mention(" and %s", p.OtherBackend), p.Consensus, mentionIf(p.Auth, ", auth"), mentionIf(p.TLS, ", TLS"), mention(", %s", p.Backup)),
		fmt.Sprintf("     flags %s; load %+v", p.flags(), p.Load),
	}
	if p.Move != nil {
		lines = append(lines, p.Move.String())
	}
	for i, step := range p.Steps() {
		lines = append(lines, fmt.Sprintf("%3d. %s", i+1, step))
	}
	return strings.Join(lines, "\n")
}

func (s Step) String() string {
	text := fmt.Sprintf("%s%s%s%s (%s)%s", s.Action, mention(" to %s", s.Release), mention(" to %s", s.Backend),
		mention(" all but %d", s.Spare), s.Member, mention("; %s", s.Loss))
	for _, f := range s.Faults {
		text += "; " + f.String()
	}
	return text + mention("; then, with its victim left down, %s", s.Then)
}

func (p Pick) String() string {
	switch p {
	case Leader:
		return "the leader"
	case Joiner:
		return "the joiner"
	default:
		return fmt.Sprintf("member %d", int(p))
	}
}

// mention formats a value, unless it is zero.
func mention[T comparable](format string, value T) string {
	var zero T
	return mentionIf(value != zero, fmt.Sprintf(format, value))
}

func mentionIf(applies bool, text string) string {
	if !applies {
		return ""
	}
	return text
}

func (p Plan) flags() []string {
	if !p.ShortLog {
		return p.Flags
	}
	return append(slices.Clip(p.Flags), "--snapshot-count=20", "--snapshot-catchup-entries=5")
}

// heartbeats returns the length of n of them. An election takes 10 to 20.
func (p Plan) heartbeats(n int) time.Duration { return time.Duration(n) * p.Heartbeat }
