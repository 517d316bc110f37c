package faults

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/rungkv/rung/internal/cluster"
)

// backupSteps can be reached during any action, by the leader.
var backupSteps = []cluster.Step{cluster.BackupSegment, cluster.BackupPart, cluster.BackupTimeline}

// maybeBackUp gives one simulated plan in four a continuous backup. It draws from a stream of
// its own, so the rest of the plan is what it would be without.
func (g *generator) maybeBackUp() {
	g.random = rand.New(rand.NewPCG(g.plan.Seed, 2))
	if !g.space.Simulated || !g.chance(4) {
		return
	}
	g.plan.Backup = &Backup{
		Retention:     oneOf(g.random, 0, 0, time.Second, 4*time.Second),
		CheckInterval: oneOf(g.random, 0, 3*time.Second),
		Hold:          oneOf(g.random, 0, 0, 0, time.Second),
	}
	kinds := []Kind{StoreDown, SlowStore, HangStore, FullStore, LoseReplies, LatePuts, CutOffStore, RotateKey}
	damages := g.chance(5)
	if damages {
		kinds = []Kind{LoseFile, AlterFile, oneOf(g.random, kinds...)}
	}
	if g.plan.Move != nil {
		for i, step := range g.plan.Move.Steps {
			if step.Outage == nil && step.Action != CutOverUnpromised {
				faults := g.storeFaults(kinds, step.OnRung)
				for j := 0; step.Action == Seed && j < len(faults); j++ {
					faults[j].Victim = 0 // there is no leader yet
				}
				g.plan.Move.Steps[i].OnRung = append(step.OnRung, faults...)
			}
		}
		return
	}
	if g.chance(2) {
		g.begin(Step{Action: Compact})
	}
	if !damages && g.chance(5) {
		g.begin(Step{Action: RestoreFromStore})
	}
	for _, sequence := range g.plan.Sequences {
		for i, step := range sequence {
			if step.Then == nil {
				sequence[i].Faults = append(step.Faults, g.storeFaults(kinds, step.Faults)...)
			}
		}
	}
	// The simulator collects no garbage, so it has no room for a hundred checks or snapshots.
	if g.plan.longestFault() > time.Minute {
		g.plan.Backup.Retention *= 20
		g.plan.Backup.CheckInterval *= 20
	}
}

// begin puts a step before all the others.
func (g *generator) begin(step Step) {
	step.Settles = g.plan.Start
	g.add(step)
	g.plan.Sequences, g.sequence = slices.Insert(g.plan.Sequences, 0, g.sequence), nil
}

// storeFaults returns the faults of the backup for a step that has others already.
func (g *generator) storeFaults(kinds []Kind, others []Fault) (faults []Fault) {
	for range oneOf(g.random, 0, 1, 1, 2) {
		f := g.fault(oneOf(g.random, kinds...))
		switch f.Victim = oneOf(g.random, f.Victim, Leader); f.Kind {
		case SlowStore:
			f.By = g.upTo(oneOf(g.random, 1, 4, 12))
		case HangStore, CutOffStore:
			f.Lasts = oneOf(g.random, f.Lasts, f.Lasts, f.Lasts, 8*f.Lasts) // the members give a call up after 15 s
		case LoseFile, AlterFile, RotateKey:
			f.Lasts, f.Count = 0, g.random.IntN(1000)
		default:
		}
		// Of two rotations at once, one is refused.
		if f.Kind != RotateKey || !hasKind(faults, RotateKey) {
			faults = append(faults, f)
		}
	}
	if !hasKind(others, Failpoint) && g.chance(5) {
		f := g.fault(Failpoint)
		f.Victim, f.After, f.At = Leader, 0, oneOf(g.random, backupSteps...)
		faults = append(faults, f)
	}
	return faults
}

func hasKind(faults []Fault, kinds ...Kind) bool {
	return slices.ContainsFunc(faults, func(f Fault) bool { return slices.Contains(kinds, f.Kind) })
}
