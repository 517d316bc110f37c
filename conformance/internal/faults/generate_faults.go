package faults

import (
	"slices"
	"time"

	"github.com/rungkv/rung/internal/cluster"
)

var (
	raiseSteps = []cluster.Step{
		cluster.RaiseOpened, cluster.RaiseStamped, cluster.RaisePromised, cluster.RaiseCommitted, cluster.LayoutMovedIn,
	}
	forceSteps = []cluster.Step{cluster.ForceStamped, cluster.ForceReplayed, cluster.ForceFinished}

	// failpoints are those that an action can reach.
	failpoints = map[Action][]cluster.Step{
		Upgrade: raiseSteps, UpgradeAndRevert: raiseSteps, Cancel: raiseSteps, Finalize: raiseSteps,
		Downgrade: {
			cluster.DowngradeEnabled, cluster.MigrationBatch, cluster.DowngradeMigrated, cluster.DowngradeLogCut,
			cluster.DowngradeStamped, cluster.LayoutMovedOut,
		},
		Migrate: {cluster.ReplayBatch, cluster.OfflineBatch, cluster.OfflineMarked, cluster.LayoutMovedIn, cluster.LayoutMovedOut},
		Compact: {cluster.CompactionBatch},
		CatchUp: {cluster.SnapshotStaged, cluster.SnapshotInstalled},
		Convert: {cluster.ConvertBatch, cluster.ConvertSwitched},
		MoveLog: {cluster.LogCopied, cluster.LogSetAside, cluster.LogSwitched},
		Restore: {cluster.RestoreBatch}, RestoreFromStore: {cluster.RestoreBatch},
	}
)

// chooseKinds gives the plan from one kind of fault to all. Crashes, which find the most, count twice.
func (g *generator) chooseKinds() {
	g.kinds = []Kind{Kill, Kill, KillAll, Pause, SlowDisk, HangDisk, FullDisk, FailSyncs, PowerCut, PowerCut, Blackout, Blackout}
	if g.plan.Members > 1 {
		g.kinds = append(g.kinds, Isolate, Isolate, Split, Deafen, Mute, CutLink, Delay, Disconnect)
	}
	if g.space.Simulated {
		g.kinds = append(g.kinds, SkewClock)
	}
	g.random.Shuffle(len(g.kinds), func(i, j int) { g.kinds[i], g.kinds[j] = g.kinds[j], g.kinds[i] })
	g.kinds = g.kinds[:oneOf(g.random, 1, 2, 3, 4, 6, len(g.kinds))]
}

// faults returns those of one step, which can reach the given failpoints.
func (g *generator) faults(reachable ...cluster.Step) (faults []Fault) {
	for range oneOf(g.random, 0, 1, 1, 1, 2, 2, 3) {
		faults = append(faults, g.fault(oneOf(g.random, g.kinds...)))
	}
	// A member can be armed with only one.
	if len(faults) > 0 && len(reachable) > 0 && g.chance(2) {
		faults[0] = g.fault(Failpoint)
		faults[0].At, faults[0].After = oneOf(g.random, reachable...), 0
	}
	return faults
}

func (g *generator) fault(kind Kind) Fault {
	// Some actions take milliseconds and others seconds. A few faults outlast a request's timeout.
	f := Fault{Kind: kind, Victim: g.pick(), After: g.upTo(oneOf(g.random, 1, 1, 3, 16)) / oneOf[time.Duration](g.random, 1, 1, 10), Lasts: g.upTo(30)}
	if g.chance(12) {
		f.Lasts = g.upTo(120)
	}
	switch kind {
	case Kill, KillAll:
		f.Count, f.Again = g.random.IntN(oneOf(g.random, 30, 300, 3000)), oneOf(g.random, 0, 0, 0, 1, 2)
	case PowerCut, Blackout:
		f.Count, f.Again = g.random.IntN(oneOf(g.random, 1, 4, 16)), oneOf(g.random, 0, 0, 0, 1, 2)
	case FailSyncs:
		f.Count, f.LosesPower = g.random.IntN(oneOf(g.random, 1, 8)), g.chance(2)
	case Failpoint, FullDisk:
		f.LosesPower = g.chance(2)
	case Delay, SlowDisk, Disconnect:
		f.By = g.upTo(oneOf(g.random, 1, 4, 12))
	case SkewClock:
		f.By = g.skew()
	default:
	}
	if f.LosesPower || slices.Contains([]Kind{PowerCut, Blackout}, kind) {
		f.Keeps = g.keeps()
	}
	return f
}

func (g *generator) keeps() Keeps {
	return oneOf(g.random, "", "", KeepsSome, KeepsStart, KeepsAllButOne)
}

func (g *generator) skew() time.Duration {
	most := oneOf(g.random, 10*time.Minute, 10*24*time.Hour)
	// Tokens need clocks that agree to within a tenth of their life, and certificates begin and end.
	if g.plan.Auth || g.plan.TLS || g.moving {
		most = 15 * time.Second
	}
	return (time.Duration(g.random.Int64N(int64(2*most))) - most).Truncate(time.Second)
}
