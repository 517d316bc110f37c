package faults

import (
	"fmt"
	"math/rand/v2"
	"slices"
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
	// Mixed leaves out what the [Builds.Earlier] binaries cannot do.
	Mixed bool
	// Moves makes every plan a move. Otherwise one simulated plan in four is.
	Moves bool
}

// Generate returns the plan of a seed. Each plan draws its own few kinds of fault, so that some
// plans have many faults of a kind that most have none of.
func Generate(seed uint64, space Space) Plan {
	g := generator{random: rand.New(rand.NewPCG(seed, 0)), space: space}
	g.at = oneOf(g.random, g.random.IntN(len(space.Releases)), g.random.IntN(len(space.Releases)), len(space.Releases)-1)
	g.plan = Plan{Seed: seed, Start: space.Releases[g.at]}
	g.setting()
	g.chooseKinds()
	if space.Moves || space.Simulated && g.chance(4) {
		// These clients would stay behind when the others move.
		g.plan.Load.Pinned, g.plan.Load.ShortLeases = false, false
		g.paceLoad()
		g.moving = true
		g.plan.Move = g.move()
		g.maybeBackUp()
		return g.plan
	}
	steps := 5
	if space.Simulated {
		steps = oneOf(g.random, 1, 2, 2, 2, 3, 3, 4, 8)
	}
	for len(g.plan.Steps()) < steps {
		g.anySequence()
	}
	if !space.Simulated || g.chance(8) {
		g.add(Step{Action: Force, Loss: g.loss()})
		g.endSequence()
	}
	if space.Simulated && g.chance(16) {
		g.prolong()
	}
	if !space.Simulated {
		g.visitNewestAndOldest()
	}
	g.maybeBackUp()
	return g.plan
}

// prolong makes one fault last for minutes, under a light load. Tokens, idle connections and
// the patience with a member that is away all end only after such a time.
func (g *generator) prolong() {
	step := oneOf(g.random, g.plan.Steps()...)
	if len(step.Faults) > 0 {
		step.Faults[0].Lasts = 20*time.Second + g.upTo(oneOf(g.random, 600, 1500, 3600))
		g.plan.Load.Interval *= 10
		g.plan.Load.Rewind *= 10
	}
}

// generator joins sequences of steps.
type generator struct {
	random   *rand.Rand
	space    Space
	at       int    // the members' release
	kinds    []Kind // those of this plan
	moving   bool   // the plan is a move, whose source is closed with tokens
	plan     Plan
	sequence Sequence // the one in the making
}

// setting chooses the cluster and its load.
func (g *generator) setting() {
	p := &g.plan
	p.Backend, p.Consensus = oneOf(g.random, g.space.Backends...), oneOf(g.random, g.space.Consensus...)
	if other := oneOf(g.random, g.space.Backends...); other != p.Backend && g.chance(3) {
		p.OtherBackend = other
	}
	p.Members = oneOf(g.random, 1, 1, 2, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3, 4, 5, 5)
	p.Heartbeat = 25 * time.Millisecond
	if g.space.Simulated {
		p.Heartbeat = 100 * time.Millisecond
	}
	p.ShortLog, p.Auth, p.TLS = g.chance(3), g.chance(6), g.chance(25)
	if !g.chance(4) {
		p.Flags = append(p.Flags, fmt.Sprint("--lease-checkpoint-interval=", p.heartbeats(oneOf(g.random, 3, 8))))
	}
	if g.chance(4) {
		p.Flags = append(p.Flags, fmt.Sprint("--corrupt-check-time=", p.heartbeats(30)), fmt.Sprint("--compact-hash-check-time=", p.heartbeats(10)))
	}
	if g.chance(8) {
		p.Flags = append(p.Flags, "--initial-corrupt-check")
	}

	p.Load = Shape{
		// Only many writers make the leader join entries.
		Writers: oneOf(g.random, 2, 3, 6, 48), Registers: oneOf(g.random, 2, 4), ValueSize: oneOf(g.random, 16, 160, 600, 600, 2000),
		Pinned: g.chance(2), ShortLeases: g.chance(2), Rewind: p.heartbeats(oneOf(g.random, 0, 15, 40)),
	}
	if p.Load.Writers > 6 {
		p.Load.Registers = 2 * p.Load.Writers // the check's work doubles with each call that is open on one
	}
	g.paceLoad()
}

// paceLoad has all the clients together make six calls in a heartbeat.
func (g *generator) paceLoad() {
	p := &g.plan
	clients := p.Load.Writers
	if p.Load.Pinned {
		clients += 2 * p.Members
	}
	p.Load.Interval = (p.heartbeats(clients) / 6).Truncate(time.Millisecond)
}

// chance is true once in n times.
func (g *generator) chance(n int) bool { return g.random.IntN(n) == 0 }

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func (g *generator) pick() Pick {
	if g.chance(3) {
		return Leader
	}
	return Pick(g.random.IntN(g.plan.Members))
}

func (g *generator) upTo(heartbeats int) time.Duration {
	return time.Duration(g.random.Int64N(int64(g.plan.heartbeats(heartbeats)))).Truncate(100 * time.Microsecond)
}

func (g *generator) add(step Step) {
	step.Member = g.pick()
	step.Faults = g.faults(failpoints[step.Action]...)
	// Most failpoints are reached only by the member that the action takes.
	if i := slices.IndexFunc(step.Faults, func(f Fault) bool { return f.Kind == Failpoint }); i >= 0 && !g.chance(4) {
		step.Faults[i].Victim = step.Member
	}
	// Only a member that has been cut off for a while can give a stale backup.
	if step.Action == Restore && g.plan.Members >= 3 && g.chance(2) {
		step.Faults = append(step.Faults, Fault{Kind: oneOf(g.random, Isolate, Deafen), Victim: step.Member, Lasts: g.upTo(60)})
	}
	joins := slices.Contains([]Action{Add, AddLearner, Replace, Force}, step.Action)
	if joins && len(step.Faults) > 0 && g.chance(2) {
		step.Faults[0].Victim = Joiner
	}
	// Members are slowest to agree on who is a member, so such steps get most of these.
	if g.plan.Members >= 3 && (step.Action == Remove && g.chance(2) || step.Action.planned() && g.chance(20)) {
		then := g.fault(oneOf(g.random, KillAll, Blackout))
		then.After, then.Lasts, then.Count, then.Again = 0, 0, 0, 0
		step.Faults, step.Then = nil, &then
	}
	g.sequence = append(g.sequence, step)
}

func (g *generator) endSequence() {
	g.sequence[len(g.sequence)-1].Settles = g.space.Releases[g.at]
	g.plan.Sequences, g.sequence = append(g.plan.Sequences, g.sequence), nil
}
