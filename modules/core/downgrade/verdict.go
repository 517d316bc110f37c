package downgrade

import (
	"fmt"
	"slices"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/schema"
	"github.com/rungkv/rung/modules/core/version"
)

// Survey is what one member finds when it tries a downgrade without writing.
type Survey struct {
	schema.Estimate
	// DiskFree is the space left beside its data, or negative if unknown.
	DiskFree int64 `json:"disk_free"`
	// Failure says why its data could not be surveyed.
	Failure string `json:"failure,omitempty"`
	// RefusedFlag is a flag that it runs with, and with which the target would not start.
	RefusedFlag string `json:"refused_flag,omitempty"`
}

// Finding is the preflight's result for one member.
type Finding struct {
	ID   consensus.ID `json:"-"`
	Name string       `json:"name"`
	// Empty marks a member that was added and has not fetched any data.
	Empty     bool `json:"empty,omitempty"`
	Reachable bool `json:"reachable"`
	Survey
}

// Cause is a kind of blocker.
type Cause string

// The causes.
const (
	// Unreachable members would miss the entry, and could come back only on
	// the newer binary.
	Unreachable Cause = "unreachable"
	// OutOfWindow members run a binary that cannot serve the target.
	OutOfWindow Cause = "out-of-window"
	// Unreadable members hold data that the migration would fail on.
	Unreadable Cause = "unreadable"
	// DiskFull members lack the room for their rewritten rows.
	DiskFull Cause = "disk-full"
	// RefusedFlag members could not start on the target with their settings.
	RefusedFlag Cause = "refused-flag"
)

// Blocker is a reason not to go ahead.
type Blocker struct {
	Member consensus.ID `json:"-"`
	Cause  Cause        `json:"cause"`
	// Message says what is wrong and what to do about it.
	Message string `json:"message"`
}

// Verdict is the result of a preflight.
type Verdict struct {
	From     version.Version `json:"from"`
	Target   version.Version `json:"target"`
	Members  []Finding       `json:"members"`
	Blockers []Blocker       `json:"blockers"`
	// Disables lists the features that the cluster would lose.
	Disables []version.Feature `json:"disables"`
}

// Clear reports whether nothing blocks the downgrade.
func (v Verdict) Clear() bool { return len(v.Blockers) == 0 }

// Waive drops the blockers of a cause that the operator accepts.
func (v *Verdict) Waive(cause Cause) {
	v.Blockers = slices.DeleteFunc(v.Blockers, func(b Blocker) bool { return b.Cause == cause })
}

// Judge lists what blocks a downgrade from state s, and what it would disable.
func Judge(c version.Catalogue, s version.State, target version.Version, findings []Finding) Verdict {
	v := Verdict{From: s.Cluster, Target: target, Members: findings}
	_, v.Disables = c.Changes(s.Cluster, target)
	for _, f := range findings {
		block := func(cause Cause, why string) {
			v.Blockers = append(v.Blockers, Blocker{Member: f.ID, Cause: cause, Message: "member " + f.Name + " " + why})
		}
		switch m, _ := s.Member(f.ID); {
		case f.Empty:
		case m.Excludes(target):
			block(OutOfWindow, fmt.Sprintf("runs a binary that serves %s: first give it one that also serves %s", m.Range, c.Name(target)))
		case !f.Reachable:
			block(Unreachable, fmt.Sprintf("is unreachable: start it, or remove it with `etcdctl member remove %s`", f.ID))
		case f.RefusedFlag != "":
			block(RefusedFlag, fmt.Sprintf("runs with %s, which release %s refuses: first restart it without that setting", f.RefusedFlag, c.Name(target)))
		case f.Failure != "":
			block(Unreadable, fmt.Sprintf("cannot migrate its data (%s): replace that member", f.Failure))
		case f.DiskFree >= 0 && f.DiskFree < f.DiskNeeded:
			block(DiskFull, fmt.Sprintf("needs %d bytes of disk and has %d: free some space, or compact first", f.DiskNeeded, f.DiskFree))
		}
	}
	return v
}
