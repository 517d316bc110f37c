package faults

import (
	"slices"
	"time"

	"github.com/rungkv/rung/internal/cluster"
)

// The oldest releases that a move's two sides start on. An older source is refused, or needs --force.
const (
	oldestSource   cluster.Release = "3.7"
	oldestFollower cluster.Release = "3.7.100"
)

// moveFailpoints are those of Rung that an action can reach.
var moveFailpoints = map[MoveAction][]cluster.Step{
	Seed:         {cluster.MovePiece},
	Reseed:       {cluster.MovePiece},
	Outrun:       {cluster.MovePiece},
	CutOver:      {cluster.MoveClosed, cluster.MoveHolding, cluster.MoveDraining, cluster.MovePromised, cluster.MoveFenced, cluster.MoveOwned},
	GoBack:       {cluster.MoveReplayed, cluster.MoveHolding, cluster.MoveDrained, cluster.MoveReturned, cluster.MoveOpened},
	FinalizeMove: {cluster.MoveDetached},
	RestoreTrail: {cluster.MoveClosed, cluster.MoveReplayed},
	UpgradeRung:  raiseSteps,
}

// Failpoints returns those of Rung that the action can reach.
func (a MoveAction) Failpoints() []cluster.Step { return slices.Clone(moveFailpoints[a]) }

// moveGenerator draws the steps of a move.
type moveGenerator struct {
	*generator
	move *MovePlan
	at   stage
	// Each of these is the number of steps in eight that get that kind of fault.
	onRung, onSource, cuts, cancels, outages int
}

// move draws a move, and suits the rest of the plan to it.
func (g *generator) move() *MovePlan {
	newest := g.space.Releases[len(g.space.Releases)-1]
	mostlyNewest := func(oldest cluster.Release) cluster.Release {
		if g.random.IntN(4) > 0 {
			return newest
		}
		return oneOf(g.random, slices.DeleteFunc(slices.Clone(g.space.Releases), func(r cluster.Release) bool { return r.Compare(oldest) < 0 })...)
	}
	// The load moves between the clusters, and could not take one's certificates to the other.
	g.plan.TLS, g.plan.Auth = false, g.random.IntN(3) == 0
	g.plan.Members, g.plan.Start = oneOf(g.random, 1, 3, 3, 3), mostlyNewest(oldestFollower)
	source := MoveSource{Members: 3, Release: mostlyNewest(oldestSource), Consensus: oneOf(g.random, g.space.Consensus...), Kilobytes: 3000}
	steps := 6
	if g.space.Simulated {
		source.Members, source.Kilobytes, steps = oneOf(g.random, 1, 1, 3), oneOf(g.random, 0, 0, 4, 40), oneOf(g.random, 2, 3, 3, 4, 4, 5, 9)
		if g.random.IntN(40) == 0 {
			source.Kilobytes = 1200 // more than one entry of a seeding holds
		}
	}

	m := moveGenerator{generator: g, move: &MovePlan{Source: source, Newest: newest}, at: unseeded}
	if !g.space.Simulated || g.random.IntN(8) > 0 {
		m.onRung, m.onSource = oneOf(g.random, 0, 4, 7), oneOf(g.random, 0, 2, 5)
		m.cuts, m.cancels, m.outages = oneOf(g.random, 0, 0, 3), oneOf(g.random, 0, 0, 3), oneOf(g.random, 0, 2, 4)
	}
	// A plan does not stop in a stage that only a fault leads to before it has had a step there.
	for n := 0; m.at != parted && (n < steps && m.at != finalized || m.justArrived()); n++ {
		m.add(m.action())
	}
	return m.move
}

func (m *moveGenerator) justArrived() bool {
	return m.at != following && m.at != trailing && m.move.Steps[len(m.move.Steps)-1].Action != CarryOn
}

func (m *moveGenerator) has(action MoveAction) bool {
	return slices.ContainsFunc(m.move.Steps, func(s MoveStep) bool { return s.Action == action })
}

func (m *moveGenerator) action() MoveAction {
	var choices []MoveAction
	for _, p := range passages[m.at] {
		if p.action != UpgradeSource || m.move.Source.Release != m.move.Newest && !m.has(UpgradeSource) {
			choices = append(choices, slices.Repeat([]MoveAction{p.action}, p.weight)...)
		}
	}
	action := oneOf(m.random, choices...)
	if action == CutOverUnpromised && m.plan.Members == 1 {
		action = CutOver
	}
	if m.at == following && needsNewest(action) && m.plan.Start != m.move.Newest && !m.has(UpgradeRung) {
		return UpgradeRung
	}
	return action
}

// needsNewest reports whether an action, or the way on from it, is refused at an older cluster version.
func needsNewest(action MoveAction) bool {
	return action == CutOver || action == CutOverUnpromised || action == Promote || action == Diverge || action == ChangeUsers
}

func (m *moveGenerator) sometimes(inEight int) bool { return m.random.IntN(8) < inEight }

func (m *moveGenerator) add(action MoveAction) {
	step := MoveStep{Action: action}
	switch {
	case action == CutOverUnpromised:
	case action == Abandon:
		// Rung stands down in time only if it can reach the source.
		step.OnRung = m.rungFaults(action)
	case action == CarryOn && m.sometimes(2*m.outages),
		slices.Contains([]MoveAction{Seed, CutOver, GoBack, FinalizeMove}, action) && m.sometimes(m.outages):
		step.Outage, step.OnSource = m.outage(action), m.sourceFaults(action)
	default:
		step.OnRung, step.OnSource = m.rungFaults(action), m.sourceFaults(action)
		if m.sometimes(m.cuts) {
			step.Cut = &RouteCut{After: m.checking(action) + m.upTo(oneOf(m.random, 1, 3, 16)), Lasts: m.upTo(oneOf(m.random, 2, 28, 50))}
		}
		if (action == CutOver || action == GoBack || action == FinalizeMove) && m.sometimes(m.cancels) {
			step.Cancelled = m.checking(action) + m.upTo(1)/time.Duration(oneOf(m.random, 1, 10)) + time.Microsecond
		}
	}
	m.at, _ = step.after(m.at) // the action is one of the stage's
	m.move.Steps = append(m.move.Steps, step)
}

func (m *moveGenerator) outage(action MoveAction) *Outage {
	o := &Outage{Lasts: m.upTo(28), PowerCut: m.sometimes(4), Abandoned: m.sometimes(4)}
	if reachable := moveFailpoints[action]; reachable != nil {
		o.At = oneOf(m.random, reachable...)
	}
	return o
}

// checking is about how long an action takes before it changes anything. A cut-over first
// looks for clients of the source, and most faults should come after that.
func (m *moveGenerator) checking(action MoveAction) time.Duration {
	if action != CutOver || m.sometimes(1) {
		return 0
	}
	return m.plan.lookingForClients()
}

func (p Plan) lookingForClients() time.Duration { return max(p.heartbeats(20), time.Second) }

func (m *moveGenerator) delayed(action MoveAction, faults []Fault) []Fault {
	for i := range faults {
		if faults[i].Kind != Failpoint {
			faults[i].After += m.checking(action)
		}
	}
	return faults
}

func (m *moveGenerator) rungFaults(action MoveAction) []Fault {
	if !m.sometimes(m.onRung) {
		return nil
	}
	faults := m.faultsAmong(m.plan.Members, moveFailpoints[action]...)
	for i, f := range faults {
		switch {
		case action == Seed && f.Victim == Leader:
			faults[i].Victim = 0 // there is none yet
		case action != Seed && f.Kind == Failpoint && f.At != cluster.MoveDraining && f.At != cluster.MovePromised && m.sometimes(7):
			faults[i].Victim = Leader
		}
	}
	return m.delayed(action, faults)
}

func (m *moveGenerator) sourceFaults(action MoveAction) []Fault {
	if !m.sometimes(m.onSource) {
		return nil
	}
	if action == UpgradeSource {
		return m.faultsAmong(m.move.Source.Members, raiseSteps...)
	}
	return m.delayed(action, m.faultsAmong(m.move.Source.Members))
}

// faultsAmong returns the faults of one step for a cluster of that size.
func (m *moveGenerator) faultsAmong(members int, reachable ...cluster.Step) []Fault {
	own := m.plan.Members
	defer func() { m.plan.Members = own }()
	m.plan.Members = members
	faults := m.faults(reachable...)
	for i, f := range faults {
		if members == 1 && slices.Contains(partitions, f.Kind) {
			faults[i].Kind = Pause
		}
	}
	return faults
}

// partitions need more than one member, and nothing of their binaries.
var partitions = []Kind{Isolate, Split, Deafen, Mute, CutLink, Delay, Disconnect}

// FromEtcd makes the source a release of etcd. That has no failpoints and no simulated disk, so a
// fault that needs one becomes a kill.
func (m *MovePlan) FromEtcd(release cluster.Release) {
	m.Source.Etcd, m.Source.Release, m.Source.Consensus = true, release, ""
	m.Steps = slices.DeleteFunc(m.Steps, func(s MoveStep) bool { return s.Action == UpgradeSource })
	for _, step := range m.Steps {
		for i, f := range step.OnSource {
			if f.Kind != KillAll && f.Kind != Pause && !slices.Contains(partitions, f.Kind) {
				step.OnSource[i] = Fault{Kind: Kill, Victim: f.Victim, After: f.After, Lasts: f.Lasts}
			}
		}
	}
}
