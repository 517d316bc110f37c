// Package faults takes a cluster through a seeded random plan: changes of
// version and other work of an operator, each while something goes wrong.
//
// A seed fixes the [Plan] and the clients' choices, but not the timing of
// processes. Changing what [Generate] makes of a seed retires the seeds that
// are kept as regressions, so a test pins it.
package faults

import (
	"fmt"
	"math/rand/v2"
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

// Step is an action and its fault.
type Step struct {
	Action Action
	// Release is the target of a change of version.
	Release cluster.Release
	// Member is the one that the action takes, or takes first.
	Member Pick
	// Spare is how many members an Upgrade or a RollBack leaves as they are.
	Spare int
	Fault Fault
}

func (s Step) String() string {
	text := string(s.Action)
	if s.Release != "" {
		text += " to " + string(s.Release)
	}
	if s.Spare > 0 {
		text += fmt.Sprintf(" all but %d", s.Spare)
	}
	f := s.Fault
	text += fmt.Sprintf(" (%s); %s", s.Member, f.Kind)
	if f.At != "" {
		text += " " + string(f.At)
	}
	if f.Torn {
		text += ", torn"
	}
	return fmt.Sprintf("%s (%s) after %v for %v", text, f.Victim, f.After, f.Lasts)
}

// Plan is all that a seed decides.
type Plan struct {
	Seed    uint64
	Members int
	Start   cluster.Release
	// ShortLog makes members cut their logs often. Otherwise a crash leaves them
	// much to apply again.
	ShortLog bool
	Steps    []Step
}

func (p Plan) String() string {
	lines := []string{fmt.Sprintf("plan %d: %d members on %s, short log %t", p.Seed, p.Members, p.Start, p.ShortLog)}
	for i, step := range p.Steps {
		lines = append(lines, fmt.Sprintf("%3d. %s", i+1, step))
	}
	return strings.Join(lines, "\n")
}

// Flags returns the servers' flags.
func (p Plan) Flags() []string {
	flags := []string{"--lease-checkpoint-interval=200ms"}
	if p.ShortLog {
		flags = append(flags, "--snapshot-count=30", "--snapshot-catchup-entries=5")
	}
	return flags
}

// minSteps is the length from which a plan gets no further sequence of steps.
const minSteps = 5

// Generate returns the plan of a seed, for two or more releases, oldest first.
func Generate(seed uint64, releases []cluster.Release) Plan {
	g := generator{random: rand.New(rand.NewPCG(seed, 0)), releases: releases}
	g.at = g.random.IntN(len(releases))
	g.plan = Plan{Seed: seed, Members: oneOf(g.random, 3, 3, 3, 3, 3, 5), Start: releases[g.at], ShortLog: g.random.IntN(3) == 0}
	for len(g.plan.Steps) < minSteps {
		if g.at == 0 || (g.at < len(releases)-1 && g.random.IntN(2) == 0) {
			g.goUp()
		} else {
			g.goDown()
		}
	}
	return g.plan
}

// generator joins sequences of steps, such as an upgrade. Each leaves every member on one release,
// with no hold and no downgrade.
type generator struct {
	random   *rand.Rand
	releases []cluster.Release
	at       int // the members' release
	plan     Plan
}

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func (g *generator) goUp() {
	to := g.at + 1 + g.random.IntN(len(g.releases)-g.at-1)
	former, target := g.releases[g.at], g.releases[to]
	switch g.random.IntN(5) {
	case 0:
		g.add(Step{Action: Upgrade, Release: target, Spare: g.some()})
		g.maintenance()
		g.add(Step{Action: Upgrade, Release: target})
	case 1:
		g.add(Step{Action: UpgradeAndRevert, Release: target})
		g.add(Step{Action: Upgrade, Release: target})
	case 2:
		g.add(Step{Action: Upgrade, Release: target, Spare: g.some()})
		g.maintenance()
		g.add(Step{Action: RollBack, Release: former})
		return
	default:
		g.add(Step{Action: Hold})
		g.add(Step{Action: Upgrade, Release: target})
		g.maintenance()
		if g.random.IntN(3) == 0 {
			g.add(Step{Action: RollBack, Release: former})
			to = g.at
		}
		g.add(Step{Action: Finalize})
	}
	g.at = to
}

func (g *generator) goDown() {
	to := g.random.IntN(g.at)
	former, target := g.releases[g.at], g.releases[to]
	g.add(Step{Action: Downgrade, Release: target})
	g.maintenance()
	switch g.random.IntN(4) {
	case 0:
		g.add(Step{Action: Cancel})
	case 1:
		g.add(Step{Action: RollBack, Release: target, Spare: g.some()})
		g.add(Step{Action: Cancel})
		g.add(Step{Action: Upgrade, Release: former})
	default:
		g.add(Step{Action: RollBack, Release: target})
		g.at = to
	}
}

// some is at least one member, and not all.
func (g *generator) some() int { return 1 + g.random.IntN(g.plan.Members-1) }

func (g *generator) maintenance() {
	action := oneOf(g.random, Compact, Compact, Defragment, MoveLeader, CatchUp, CatchUp, Add, AddLearner, "")
	if action == "" {
		return
	}
	g.add(Step{Action: action})
	if action == Add || action == AddLearner {
		g.add(Step{Action: Remove})
	}
	g.plan.ShortLog = g.plan.ShortLog || action == CatchUp
}

var (
	raiseSteps    = []cluster.Step{cluster.RaiseOpened, cluster.RaiseStamped, cluster.RaisePromised, cluster.RaiseCommitted}
	snapshotSteps = []cluster.Step{cluster.SnapshotStaged, cluster.SnapshotInstalled}

	// failpoints are those that an action can reach.
	failpoints = map[Action][]cluster.Step{
		Upgrade: raiseSteps, UpgradeAndRevert: raiseSteps, Cancel: raiseSteps, Finalize: raiseSteps,
		Downgrade: {cluster.DowngradeEnabled, cluster.MigrationBatch, cluster.DowngradeMigrated, cluster.DowngradeLogCut, cluster.DowngradeStamped},
		Compact:   {cluster.CompactionBatch},
		CatchUp:   snapshotSteps,
	}
)

func (g *generator) add(step Step) {
	step.Member = g.pick()
	f := Fault{
		Kind:   oneOf(g.random, Kill, Kill, KillAll, Pause, Isolate, Deafen, Mute, CutLink, HangDisk, FullDisk, PowerCut, PowerCut, Blackout, Blackout),
		Victim: g.pick(),
		// Short and long delays are equally likely, as some actions take
		// milliseconds and others a second.
		After: g.upTo(oneOf(g.random, 10, 60, 400)),
		// An election takes 250 to 500 ms.
		Lasts: g.upTo(700),
	}
	if steps := failpoints[step.Action]; steps != nil && step.Spare == 0 && g.random.IntN(3) == 0 {
		f.Kind, f.At, f.After = Failpoint, oneOf(g.random, steps...), 0
		if step.Action == CatchUp {
			f.Victim = step.Member
		}
	}
	if f.Kind == PowerCut || f.Kind == Blackout {
		f.Torn = g.random.IntN(2) == 0
	}
	step.Fault = f
	g.plan.Steps = append(g.plan.Steps, step)
}

func (g *generator) pick() Pick {
	if g.random.IntN(3) == 0 {
		return Leader
	}
	return Pick(g.random.IntN(g.plan.Members))
}

func (g *generator) upTo(milliseconds int) time.Duration {
	return time.Duration(g.random.IntN(milliseconds)) * time.Millisecond
}
