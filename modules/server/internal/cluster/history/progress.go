package history

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/disk/datadir"
)

// These bound a hello and the stored progress.
const (
	maxRuns    = 8
	maxMembers = 64
)

// Progress holds how far each member is known to have come.
type Progress map[consensus.ID]datadir.Progress

func sameProgress(a, b datadir.Progress) bool {
	return a.Term == b.Term && a.Applied == b.Applied && slices.Equal(a.Runs, b.Runs)
}

// RevertedError says that this member's directory is behind what another member
// has seen of it. It may have forgotten votes, and entries that it acknowledged.
type RevertedError struct {
	Self, Other consensus.ID
	// Evidence is what the other member knows, and the directory lacks.
	Evidence string
	// OtherName is empty if it is not known.
	OtherName string
}

func (e RevertedError) Error() string {
	return fmt.Sprintf("member %[1]s has gone back in time: member %[2]s knows of %[3]s. So member %[2]s has the later data: "+
		"if the members that have not gone back are no quorum, stop all, and start %[4]s with --force-new-cluster",
		e.Self, e.Other, e.Evidence, cmp.Or(e.OtherName, e.Other.String()))
}

func (c *Checker) revertedError(reverted, witness consensus.ID, evidence string) RevertedError {
	return RevertedError{Self: reverted, Other: witness, Evidence: evidence, OtherName: c.cfg.Names()[witness]}
}

// last returns the end of the log, or the state's index while a snapshot is being installed.
func (c *Checker) last() consensus.Index { return max(c.cfg.Position().Index, c.cfg.Log.Bounds().Last) }

// reverted returns a [RevertedError] if another member knows more of this one
// than its directory holds. A member judges only itself, since whatever it hears
// of itself was true before it looks. The caller holds mu.
func (c *Checker) reverted(other consensus.ID, theirs Summary) error {
	c.witness(other, theirs.Progress)
	seen, own := theirs.Progress[c.cfg.Self], c.progress[c.cfg.Self].Runs
	lost := slices.IndexFunc(seen.Runs, func(r datadir.Run) bool {
		forgotten := len(own) == maxRuns && r.Number < own[0].Number
		return !forgotten && !slices.Contains(own, r)
	})
	last, term := c.last(), c.cfg.Log.HardState().Term

	evidence := lostBefore(own, seen)
	switch {
	case evidence != "":
	case seen.Applied > last:
		evidence = fmt.Sprintf("its entry %d, and its log ends at %d", seen.Applied, last)
	case seen.Term > term:
		evidence = fmt.Sprintf("its term %d, and its log is in term %d", seen.Term, term)
	case lost >= 0:
		evidence = lostRun
	case c.overwrote(theirs):
		evidence = fmt.Sprintf("the committed entry %d of term %d, which its log has replaced", theirs.Applied.Index, theirs.Applied.Term)
	default:
		return nil
	}
	return c.revertedError(c.cfg.Self, other, evidence)
}

// beginRun stores a new run, once in the life of the process. Starts that meet
// nobody are not counted, so a crash loop cannot push the earlier runs out. The
// caller holds mu.
func (c *Checker) beginRun() error {
	own := c.progress[c.cfg.Self]
	if c.running || len(own.Runs) == 0 && !c.cfg.Started() {
		// Until it has started, a member may still be given a new directory.
		return nil
	}
	run := c.start
	run.Number = 1
	if len(own.Runs) > 0 {
		run.Number = own.Runs[len(own.Runs)-1].Number + 1
	}
	own.Runs = mergeRuns(own.Runs, []datadir.Run{run})
	next := maps.Clone(c.progress)
	next[c.cfg.Self] = own
	if err := c.save(next); err != nil {
		return err
	}
	c.running = true
	return nil
}

// learn adds what another member knows of the others. Only a new run is worth a
// sync at once. The caller holds mu.
func (c *Checker) learn(theirs Progress) error {
	next, newRun, further := maps.Clone(c.progress), false, false
	maps.DeleteFunc(next, func(id consensus.ID, _ datadir.Progress) bool { return id != c.cfg.Self && c.cfg.Removed(id) })
	for id, told := range theirs {
		known, listed := next[id]
		if id == c.cfg.Self || c.cfg.Removed(id) || !listed && len(next) >= maxMembers {
			continue
		}
		if listed && sameProgress(told, known) {
			continue
		}
		if lostBefore(told.Runs, known) != "" {
			continue // The evidence against a copy must not pass for progress in the copy's run.
		}
		merged := datadir.Progress{Runs: mergeRuns(known.Runs, told.Runs), Term: max(known.Term, told.Term), Applied: max(known.Applied, told.Applied)}
		newRun = newRun || !slices.Equal(merged.Runs, known.Runs)
		further = further || merged.Term != known.Term || merged.Applied != known.Applied
		next[id] = merged
	}
	c.unsynced = c.unsynced || newRun || further
	if newRun {
		return c.save(next)
	}
	c.progress = next
	if !further {
		return nil
	}
	return c.cfg.Store.NoteProgress(next)
}

// save makes next the progress that this member knows. The caller holds mu.
func (c *Checker) save(next Progress) error {
	if err := c.cfg.Store.SaveProgress(next); err != nil {
		return err
	}
	c.progress, c.unsynced = next, false
	return nil
}

// mergeRuns returns the latest runs of two lists. Two with one number are both
// kept: they come from two copies of a directory, and each counts against the other.
func mergeRuns(a, b []datadir.Run) []datadir.Run {
	runs := slices.Concat(a, b)
	slices.SortFunc(runs, func(x, y datadir.Run) int { return cmp.Or(cmp.Compare(x.Number, y.Number), cmp.Compare(x.ID, y.ID)) })
	runs = slices.Compact(runs)
	return runs[max(0, len(runs)-maxRuns):]
}
