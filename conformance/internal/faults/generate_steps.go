package faults

import "github.com/rungkv/rung/internal/cluster"

// firstWithGaps is the release from which a cluster that is put back from copies skips revisions.
const firstWithGaps cluster.Release = "3.7.200"

func (g *generator) anySequence() {
	switch n := g.random.IntN(16); {
	case n < 9 && (g.at == 0 || g.at < len(g.space.Releases)-1 && g.chance(2)):
		g.goUp()
	case n < 9:
		g.goDown()
	case n == 9 && !g.space.Mixed:
		g.migrate()
	case n == 10 && !g.space.Mixed:
		g.giveUpWrites()
	case n <= 12 && g.plan.Members >= 3:
		g.replacement()
	default:
		g.maintenance("")
	}
	g.endSequence()
}

func (g *generator) goUp() {
	from, to := g.at, g.at+1+g.random.IntN(len(g.space.Releases)-g.at-1)
	former, target := g.space.Releases[from], g.space.Releases[to]
	g.at = to
	switch n := g.random.IntN(7); {
	case n == 0:
		g.add(Step{Action: Upgrade, Release: target})
		if g.chance(2) {
			g.goDown() // which meets the raise
		}
	case n == 1 && g.plan.Members > 1:
		g.add(Step{Action: UpgradeAndRevert, Release: target})
		g.add(Step{Action: Upgrade, Release: target})
	case n <= 4 && g.plan.Members > 1:
		g.add(Step{Action: Upgrade, Release: target, Spare: g.some(), Settles: former})
		g.maybeMaintenance(former)
		if g.chance(2) {
			g.add(Step{Action: Upgrade, Release: target})
			return
		}
		g.add(Step{Action: RollBack, Release: former})
		g.at = from
	default:
		g.add(Step{Action: Hold})
		g.add(Step{Action: Upgrade, Release: target, Settles: former})
		g.maybeMaintenance(former)
		if g.chance(3) {
			g.add(Step{Action: RollBack, Release: former})
			g.at = from
		}
		g.add(Step{Action: Finalize})
	}
}

func (g *generator) goDown() {
	to := g.random.IntN(g.at)
	former, target := g.space.Releases[g.at], g.space.Releases[to]
	g.add(Step{Action: Downgrade, Release: target})
	g.maybeMaintenance("")
	switch n := g.random.IntN(4); {
	case n == 0:
		g.add(Step{Action: Cancel})
	case n == 1 && g.plan.Members > 1:
		g.add(Step{Action: RollBack, Release: target, Spare: g.some()})
		g.add(Step{Action: Cancel, Settles: target})
		g.add(Step{Action: Upgrade, Release: former})
	default:
		g.add(Step{Action: RollBack, Release: target})
		g.at = to
	}
}

// visitNewestAndOldest takes whatever the faults have left through every migration. It adds no fault.
func (g *generator) visitNewestAndOldest() {
	oldest, newest := g.space.Releases[0], g.space.Releases[len(g.space.Releases)-1]
	if g.space.Releases[g.at] != newest {
		g.plan.Sequences = append(g.plan.Sequences, Sequence{{Action: Upgrade, Release: newest, Settles: newest}})
	}
	g.plan.Sequences = append(g.plan.Sequences, Sequence{{Action: Downgrade, Release: oldest}, {Action: RollBack, Release: oldest, Settles: oldest}})
}

// some is at least one member, and not all.
func (g *generator) some() int { return 1 + g.random.IntN(g.plan.Members-1) }

func (g *generator) migrate() {
	g.at = (g.at + 1 + g.random.IntN(len(g.space.Releases)-1)) % len(g.space.Releases)
	g.add(Step{Action: Migrate, Release: g.space.Releases[g.at]})
}

func (g *generator) giveUpWrites() {
	action := Restore
	if g.space.Releases[g.at].Compare(firstWithGaps) >= 0 && g.chance(2) {
		action = PutAllBack
	}
	g.add(Step{Action: action})
}

func (g *generator) replacement() {
	action := Replace
	if !g.space.Mixed {
		action = oneOf(g.random, Replace, Wipe, PutBack, PutBack, Damage, Damage, BlankLog)
	}
	g.add(Step{Action: action})
}

func (g *generator) maybeMaintenance(settles cluster.Release) {
	if !g.chance(3) {
		g.maintenance(settles)
	}
}

// maintenance adds steps that leave the members and their versions as they were.
func (g *generator) maintenance(settles cluster.Release) {
	actions := []Action{Wait, Wait, Restart, Compact, Compact, Defragment, MoveLeader, Add, AddLearner}
	if g.plan.Members >= 3 {
		actions = append(actions, CatchUp, CatchUp)
	}
	if !g.space.Mixed {
		actions = append(actions, MoveLog, ChangeDisk)
		if len(g.space.Backends) > 1 {
			actions = append(actions, Convert)
		}
		if g.plan.Auth {
			actions = append(actions, Revoke, Revoke, Revoke, Revoke, Revoke, Revoke)
		}
	}
	step := Step{Action: oneOf(g.random, actions...), Settles: settles}
	if step.Action == Convert {
		for step.Backend = g.plan.Backend; step.Backend == g.plan.Backend; {
			step.Backend = oneOf(g.random, g.space.Backends...)
		}
	}
	g.add(step)
	if step.Action == Add || step.Action == AddLearner {
		g.add(Step{Action: Remove, Settles: settles})
	}
	g.plan.ShortLog = g.plan.ShortLog || step.Action == CatchUp
}

func (g *generator) loss() *Loss {
	loss := &Loss{
		CutOff: oneOf(g.random, 0, 0, g.upTo(4), g.upTo(28)), Kind: oneOf(g.random, KillAll, Blackout),
		At: oneOf(g.random, append([]cluster.Step{""}, forceSteps...)...),
	}
	if loss.Kind == Blackout || loss.At != "" {
		loss.Keeps = g.keeps()
	}
	return loss
}
