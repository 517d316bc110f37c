package faults

import (
	"math/rand/v2"
	"time"

	"github.com/rungkv/rung/internal/cluster"
)

// Space is what a seed may choose from.
type Space struct {
	// Releases are two or more, oldest first.
	Releases            []cluster.Release
	Backends, Consensus []string
	// Simulated allows what only the simulator can do, and keeps plans cheap in processor time.
	Simulated bool
	// Moves makes every plan a move. Otherwise one simulated plan in four is.
	Moves bool
}

// Generate returns the plan of a seed.
func Generate(seed uint64, space Space) Plan {
	g := generator{random: rand.New(rand.NewPCG(seed, 0)), space: space}
	g.at = g.random.IntN(len(space.Releases))
	g.plan = Plan{
		Seed: seed, Backend: oneOf(g.random, space.Backends...), Consensus: oneOf(g.random, space.Consensus...),
		Members: oneOf(g.random, 3, 3, 3, 3, 3, 5), Start: space.Releases[g.at], ShortLog: g.random.IntN(3) == 0,
		Heartbeat: 25 * time.Millisecond,
	}
	steps := 5
	if space.Simulated {
		g.plan.Heartbeat, steps = 100*time.Millisecond, 2
	}
	if space.Moves || space.Simulated && g.random.IntN(4) == 0 {
		g.plan.Move = g.move()
		return g.plan
	}
	for len(g.plan.Steps()) < steps {
		if g.at == 0 || (g.at < len(space.Releases)-1 && g.random.IntN(2) == 0) {
			g.goUp()
		} else {
			g.goDown()
		}
		g.endSequence()
	}
	if !space.Simulated || g.random.IntN(5) == 0 {
		g.sequence = Sequence{{Action: Force, Member: g.pick(), Loss: g.loss()}}
		g.endSequence()
	}
	return g.plan
}

// generator joins sequences of steps.
type generator struct {
	random   *rand.Rand
	space    Space
	at       int // the members' release
	plan     Plan
	sequence Sequence // the one in the making
}

func (g *generator) endSequence() {
	g.sequence[len(g.sequence)-1].Settles = g.space.Releases[g.at]
	g.plan.Sequences, g.sequence = append(g.plan.Sequences, g.sequence), nil
}

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func (g *generator) goUp() {
	to := g.at + 1 + g.random.IntN(len(g.space.Releases)-g.at-1)
	former, target := g.space.Releases[g.at], g.space.Releases[to]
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
	former, target := g.space.Releases[g.at], g.space.Releases[to]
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
	step.Faults = g.faults(failpoints[step.Action]...)
	g.sequence = append(g.sequence, step)
}

// faults returns those of one step, which can reach the given failpoints.
func (g *generator) faults(reachable ...cluster.Step) []Fault {
	f := Fault{
		Kind:   oneOf(g.random, Kill, Kill, KillAll, Pause, Isolate, Deafen, Mute, CutLink, HangDisk, FullDisk, PowerCut, PowerCut, Blackout, Blackout),
		Victim: g.pick(),
		// Short and long delays are equally likely, as some actions take
		// milliseconds and others a second.
		After: g.upTo(oneOf(g.random, 1, 3, 16)),
		// An election takes 10 to 20 heartbeats.
		Lasts: g.upTo(28),
	}
	if len(reachable) > 0 && g.random.IntN(3) == 0 {
		f.Kind, f.At, f.After = Failpoint, oneOf(g.random, reachable...), 0
	}
	if f.Kind == PowerCut || f.Kind == Blackout {
		f.Torn = g.random.IntN(2) == 0
	}
	return []Fault{f}
}

func (g *generator) pick() Pick {
	if g.random.IntN(3) == 0 {
		return Leader
	}
	return Pick(g.random.IntN(g.plan.Members))
}

func (g *generator) upTo(heartbeats int) time.Duration {
	return time.Duration(g.random.Int64N(int64(heartbeats) * int64(g.plan.Heartbeat))).Truncate(time.Millisecond)
}
