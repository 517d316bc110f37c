package seeds

import (
	"regexp"
	"slices"
	"syscall"

	"github.com/rungkv/rung/conformance/internal/faults"
	"github.com/rungkv/rung/conformance/internal/simulator"
)

// Path is a course of events that few runs take.
type Path struct {
	Name    string
	Reached func([]simulator.Event) bool
	// Suits reports whether a plan has what can lead there.
	Suits func(faults.Plan) bool
}

// saying returns a test for a plan whose text matches every pattern. A step is one line of it.
func saying(patterns ...string) func(faults.Plan) bool {
	var all []*regexp.Regexp
	for _, pattern := range patterns {
		all = append(all, regexp.MustCompile(pattern))
	}
	return func(p faults.Plan) bool {
		text := p.String()
		return !slices.ContainsFunc(all, func(r *regexp.Regexp) bool { return !r.MatchString(text) })
	}
}

var (
	killed   = signalled(syscall.SIGKILL)
	paused   = signalled(syscall.SIGSTOP)
	serving  = logged("ready to serve client requests")
	elected  = logged("the cluster has a leader")
	snapshot = logged("sending a snapshot")

	raise      = span{logged("raise opened"), either(logged("cluster version changed"), logged("raise abandoned"))}
	downgrade  = span{logged("downgrade enabled"), either(logged("downgrade ended"), logged("the cluster has been downgraded"))}
	migration  = span{logged("migrating the data down"), logged("this member's binary can now be replaced")}
	installing = span{reached("snapshot-staged"), logged("installed snapshot")}
	joining    = span{logged("admitted to the cluster"), serving}
	// Only the leader reaches these steps. The first is that of a return too.
	cutOver  = span{reached("move-fenced"), reached("move-owned", "move-holding")}
	handBack = span{reached("move-drained"), reached("move-returned", "move-holding")}
	handOver = span{reached("move-holding"), reached("move-owned", "move-returned")}
)

// These are words of a plan's text.
const (
	crash         = "(" + string(faults.Kill+"|"+faults.PowerCut+"|"+faults.Failpoint) + ")"
	upgrading     = "(" + string(faults.Upgrade+"|"+faults.UpgradeAndRevert+"|"+faults.Finalize) + ")"
	downgrading   = string(faults.Downgrade) + " to"
	catchingUp    = string(faults.CatchUp)
	adding        = "(" + string(faults.Add+"|"+faults.AddLearner) + ")"
	forcing       = string(faults.Force)
	newestRelease = `3\.7\.200`
	cuttingOver   = string(faults.CutOver)
	goingBack     = string(faults.GoBack)
	noPlan        = "^$"
	moving        = "a move from"
	backingUp     = "a continuous backup"
)

// Paths are the rare paths on which a run reports, and toward which it steers.
var Paths = append([]Path{
	{"a snapshot during a downgrade", downgrade.has(snapshot), saying(downgrading + ".*\n.*" + catchingUp)},
	{"a crash during a migration", migration.has(killed), saying(downgrading + ".*" + crash)},
	{"an election during a migration", migration.has(elected), saying(downgrading + ".*the leader")},
	{"an election during a raise", raise.has(elected), saying(upgrading + ".*raise-")},
	{"a crash during a raise", raise.has(killed), saying(upgrading + ".*" + crash)},
	{"an abandoned raise", logged("raise abandoned").anywhere, saying(string(faults.UpgradeAndRevert))},
	{"a crash while a snapshot is installed", installing.has(killed), saying(catchingUp + ".*snapshot-")},
	{"a snapshot that breaks off", either(logged("could not send a snapshot"), logged("could not receive a snapshot")).anywhere, saying(catchingUp + ".*;")},
	{"a crash while a member joins", joining.has(killed), saying(adding + ".*" + crash + "[^;]*the joiner")},
	{"a crash during recovery", crashInRecovery, saying("times again")},
	{"a power cut that tears what is not synced", planned("lost power, keeping").anywhere, saying(", keeping ")},
	{"a member that stops for a failed sync", planned("stopped for a failed sync").anywhere, saying(string(faults.FailSyncs))},
	{"a member that stops for a full disk", planned("stopped for want of space").anywhere, saying(string(faults.FullDisk))},
	{"a start from a copy of a directory", logged("the data directory is a copy").anywhere, saying(string(faults.ChangeDisk + "|" + faults.PutBack + "|" + faults.PutAllBack))},
	{"a leader's crash in a cut-over", cutOver.has(killed), saying(cuttingOver + ".*(move-fenced|" + crash + ".*the leader)")},
	{"a leader's crash in a return to the source", handBack.has(killed), saying(goingBack + ".*(move-drained|" + crash + ".*the leader)")},
	{"a leader's pause while a move holds writes", handOver.has(paused), saying("(" + cuttingOver + "|" + goingBack + ").*" + string(faults.Pause))},
	{"a gap in a continuous backup", logged("the backup has a gap").anywhere, saying(backingUp, "("+string(faults.LoseFile+"|"+faults.AlterFile+"|"+faults.SkewClock)+")")},
	{"a compaction that outruns a continuous backup", logged("removing compacted history that the backup lacks").anywhere, saying("--backup-hold", string(faults.Compact)+".*store")},
}, slices.Concat(
	steps(upgrading, "raise-opened", "raise-stamped", "raise-promised", "raise-committed"),
	steps(downgrading, "downgrade-enabled", "migration-batch", "downgrade-migrated", "downgrade-log-cut", "downgrade-stamped"),
	steps(newestRelease, "layout-moved-in", "layout-moved-out"),
	steps(catchingUp, "snapshot-staged", "snapshot-installed"),
	steps(string(faults.Compact), "compaction-batch"),
	steps(forcing, "force-stamped", "replay-batch", "force-replayed", "force-finished"),
	steps(string(faults.Restore), "restore-batch"),
	// The check of a continuous backup restores it to files.
	steps(backingUp, "backup-timeline", "backup-segment", "backup-part", "backup-written"),
	steps(moving, "move-piece", "move-replayed"),
	steps(moving+"(?s:.*)"+string(faults.FinalizeMove), "move-detached"),
	steps(cuttingOver, "move-holding", "move-draining", "move-promised", "move-fenced", "move-owned", "move-closed"),
	steps(goingBack, "move-drained", "move-returned", "move-opened"),
	steps(string(faults.MoveLog), "log-copied", "log-set-aside", "log-switched"),
	steps(string(faults.Migrate), "offline-marked", "offline-batch"),
	steps(string(faults.Convert), "convert-batch", "convert-switched"),
	// These need megabytes in one write, which would make a seed slow.
	steps(noPlan, "batch-in-parts", "rollback-batch", "move-staged"),
	// These are in work on etcd's files, and the tests of disk/datadir stop at each.
	steps(noPlan, "copy-unstamped", "setting-etcd-aside", "setting-former-aside", "conversion-filled"),
)...)

// steps returns a path for each failpoint, to which plans with some words can lead.
func steps(pattern string, names ...string) (paths []Path) {
	for _, name := range names {
		paths = append(paths, Path{"the step " + name, reached(name).anywhere, saying(pattern)})
	}
	return paths
}
