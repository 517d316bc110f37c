package history

import (
	"fmt"
	"slices"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/disk/datadir"
)

// Older copies that make a quorum elect a leader and write, so their terms and indexes
// pass all that is known of them. This file holds the evidence that outlasts that.

// Entry names a committed entry.
type Entry struct {
	Index consensus.Index `json:"index"`
	Term  consensus.Term  `json:"term"`
}

const lostRun = "a later start than the one from which its data directory was copied"

// lostBefore describes progress that a member was seen to have, and that it lacked when it
// began a later run. It returns "" if nothing was lost.
func lostBefore(runs []datadir.Run, seen datadir.Progress) string {
	if len(seen.Runs) == 0 {
		return ""
	}
	latest := seen.Runs[len(seen.Runs)-1].Number
	next := slices.IndexFunc(runs, func(r datadir.Run) bool { return r.Number > latest })
	switch {
	case next < 0:
	case seen.Applied > runs[next].Last:
		return fmt.Sprintf("its entry %d, and it started afterwards with a log that ended at %d", seen.Applied, runs[next].Last)
	case seen.Term > runs[next].Term:
		return fmt.Sprintf("its term %d, and it started afterwards in term %d", seen.Term, runs[next].Term)
	}
	return ""
}

// lostByOther is [lostBefore] for the runs of another member. The list of its runs may be
// out of date, so a run that the list lacks counts as lost only if a different run has the
// same number.
func lostByOther(runs []datadir.Run, seen datadir.Progress) string {
	for _, run := range runs {
		if slices.ContainsFunc(seen.Runs, func(r datadir.Run) bool { return r.Number == run.Number && r != run }) {
			return lostRun
		}
	}
	return lostBefore(runs, seen)
}

// overwrote reports whether this member follows a leader that was elected without
// an entry that another member has applied. That needs no word of anyone's progress.
// The caller holds mu.
func (c *Checker) overwrote(theirs Summary) bool {
	for id, told := range theirs.Progress {
		if lostByOther(told.Runs, c.progress[id]) != "" {
			// The other member's side runs on an older copy, perhaps in an earlier term than
			// this member's.
			return false
		}
	}
	own := c.cfg.Position()
	if own.Index <= theirs.Applied.Index {
		return own.Term > theirs.Applied.Term
	}
	// While a snapshot is being installed, the log may hold entries that were never committed.
	if term, err := c.cfg.Log.Term(own.Index); err != nil || term != own.Term || theirs.Applied.Index == 0 {
		return false
	}
	term, err := c.cfg.Log.Term(theirs.Applied.Index)
	return err == nil && term > theirs.Applied.Term
}

// witness logs, once, that another member runs on an older copy of its data. This member
// then waits for a leader, and without the message an operator might replace it instead.
// The caller holds mu.
func (c *Checker) witness(other consensus.ID, theirs Progress) {
	evidence := lostByOther(theirs[other].Runs, c.progress[other])
	if evidence != "" && !c.witnessed[other] {
		c.witnessed[other] = true
		c.cfg.Logger.Error("another member runs on an older copy of its data; keep this member's data directory",
			"member", other.String(), "error", c.revertedError(other, c.cfg.Self, evidence))
	}
}
