package faults

import (
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/rungkv/rung/internal/cluster"
)

// MoveAction is something that an operator does during a move, or that befalls it.
type MoveAction string

// The actions of a move.
const (
	// Seed starts the cluster that follows. Every move begins with it.
	Seed MoveAction = "seed"
	// CarryOn only lets the faults happen.
	CarryOn MoveAction = "carry on"
	CutOver MoveAction = "cut over"
	// CutOverUnpromised is a cut-over in which a member dies before it promises, and stays down.
	CutOverUnpromised MoveAction = "cut over without a promise"
	GoBack            MoveAction = "go back"
	FinalizeMove      MoveAction = "finalize"
	// Abandon opens the source while Rung runs, and then lets Rung follow again.
	Abandon MoveAction = "abandon"

	// Promote cuts the route to the source, and takes over without it. MendRoute ends that cut.
	Promote   MoveAction = "promote"
	MendRoute MoveAction = "mend the route"
	// BreakTrail writes to the closed source.
	BreakTrail   MoveAction = "break the trail"
	AwaitRestore MoveAction = "await a restore"
	RestoreTrail MoveAction = "restore the source from Rung"
	// Diverge restores the source from a backup that is older than the copy.
	Diverge MoveAction = "restore an older source"
	Reseed  MoveAction = "reseed"
	// Outrun compacts the source past the copy.
	Outrun MoveAction = "compact past the copy"

	CompactBoth MoveAction = "compact"
	// ChangeUsers adds a user through Rung, and deletes the one before. ChangeSourceUsers
	// does that on the source.
	ChangeUsers       MoveAction = "change users"
	ChangeSourceUsers MoveAction = "change the source's users"
	UpgradeRung       MoveAction = "upgrade Rung"
	UpgradeSource     MoveAction = "upgrade the source"
)

// stage is how far a move has come between two steps.
type stage string

const (
	unseeded  stage = "unseeded"
	following stage = "following"
	trailing  stage = "trailing"
	detached  stage = "detached"
	awaiting  stage = "awaiting-restore"
	diverged  stage = "diverged"
	// promoted has yet to reach its source, so both sides take writes.
	promoted  stage = "promoted"
	finalized stage = "finalized"
	// parted is an end in which both sides go on. The move was abandoned too late for Rung to
	// stand down, or Rung was promoted over a source that had been replaced.
	parted stage = "parted"
)

// rungDecides reports whether the source is closed to its clients.
func (s stage) rungDecides() bool {
	return s == trailing || s == detached || s == awaiting || s == finalized
}

// passage is a way out of a stage.
type passage struct {
	action MoveAction
	to     stage
	// weight is its share of the random steps.
	weight int
}

// passages lists first the way by which a plan that ends in a stage is finished.
var passages = map[stage][]passage{
	unseeded: {{Seed, following, 1}},
	following: {
		{CarryOn, following, 3}, {CutOver, trailing, 20}, {CutOverUnpromised, following, 1}, {Abandon, following, 1},
		{Promote, promoted, 2}, {Diverge, diverged, 2}, {Outrun, following, 1}, {CompactBoth, following, 1},
		{ChangeUsers, following, 1}, {ChangeSourceUsers, following, 1}, {UpgradeRung, following, 0}, {UpgradeSource, following, 1},
	},
	trailing: {
		{GoBack, following, 8}, {CarryOn, trailing, 4}, {FinalizeMove, finalized, 2}, {Abandon, following, 2}, {BreakTrail, detached, 4},
		{CompactBoth, trailing, 1}, {ChangeUsers, trailing, 2}, {UpgradeSource, trailing, 1},
	},
	detached:  {{FinalizeMove, finalized, 1}, {AwaitRestore, awaiting, 5}, {CarryOn, detached, 2}, {Abandon, following, 1}},
	awaiting:  {{RestoreTrail, trailing, 4}, {CarryOn, awaiting, 3}, {FinalizeMove, finalized, 1}, {Abandon, following, 1}},
	diverged:  {{Reseed, following, 2}, {Promote, parted, 1}, {CarryOn, diverged, 2}},
	promoted:  {{MendRoute, finalized, 1}, {CarryOn, promoted, 1}},
	finalized: {{CarryOn, finalized, 1}},
}

// Outage is the loss of all of Rung. Rung then returns, and the step is taken after all.
type Outage struct {
	// At is the failpoint that the first member dies at. Without it, all die before the step.
	At       cluster.Step `json:",omitempty"`
	Lasts    time.Duration
	PowerCut bool `json:",omitempty"`
	// Abandoned opens the source before Rung returns, and the step is not taken.
	Abandoned bool `json:",omitempty"`
}

// RouteCut keeps Rung from reaching the source for a time.
type RouteCut struct{ After, Lasts time.Duration }

// MoveStep is an action of a move, and the faults that run beside it.
type MoveStep struct {
	Action   MoveAction
	OnRung   []Fault   `json:",omitempty"`
	OnSource []Fault   `json:",omitempty"`
	Cut      *RouteCut `json:",omitempty"`
	// Cancelled is how long the operator waits before giving up the first call.
	Cancelled time.Duration `json:",omitempty"`
	Outage    *Outage       `json:",omitempty"`
}

func (s MoveStep) faulty() bool {
	return len(s.OnRung)+len(s.OnSource) > 0 || s.Cut != nil || s.Cancelled > 0 || s.Outage != nil
}

func (s MoveStep) abandons() bool {
	return s.Action == Abandon || s.Outage != nil && s.Outage.Abandoned
}

// after returns the stage to which the step leads, if it can be taken.
func (s MoveStep) after(from stage) (_ stage, possible bool) {
	i := slices.IndexFunc(passages[from], func(p passage) bool { return p.action == s.Action })
	switch {
	case i < 0:
		return "", false
	case s.Outage == nil || !s.Outage.Abandoned:
		return passages[from][i].to, true
	case from == promoted || from == finalized:
		return parted, true
	case from == diverged:
		return diverged, true
	default:
		return following, true
	}
}

func (s MoveStep) String() string {
	text := string(s.Action)
	if o := s.Outage; o != nil {
		text += "; all of Rung is lost"
		if o.At != "" {
			text += " at " + string(o.At)
		}
		if o.PowerCut {
			text += " with its power"
		}
		if text += fmt.Sprint(" for ", o.Lasts); o.Abandoned {
			text += ", and abandoned"
		}
	}
	for _, f := range s.OnRung {
		text += fmt.Sprint("; on Rung, ", f)
	}
	for _, f := range s.OnSource {
		text += fmt.Sprint("; on the source, ", f)
	}
	if s.Cut != nil {
		text += fmt.Sprintf("; the route is cut after %v for %v", s.Cut.After, s.Cut.Lasts)
	}
	if s.Cancelled > 0 {
		text += fmt.Sprint("; the call is cancelled after ", s.Cancelled)
	}
	return text
}

// MoveSource is the cluster that a move leaves.
type MoveSource struct {
	Members int
	// Etcd says that Release is one of etcd's. A source that is Rung has the plan's backend.
	Etcd      bool `json:",omitempty"`
	Release   cluster.Release
	Consensus string `json:",omitempty"`
	// Kilobytes is how much it holds at the start.
	Kilobytes int `json:",omitempty"`
}

// MovePlan is a move to the cluster that its [Plan] describes. A client stays on the source
// throughout. After the last step the move is taken on, with no fault, until it follows or is over.
type MovePlan struct {
	Source MoveSource
	// InPlace swaps the source's own members to Rung. [Plan.InPlaceOf] sets it.
	InPlace bool `json:",omitempty"`
	// Newest is the release to which either side is upgraded.
	Newest cluster.Release
	Steps  []MoveStep
}

func (m *MovePlan) String() string {
	kind := "Rung with " + m.Source.Consensus
	if m.Source.Etcd {
		kind = "etcd"
	}
	lines := []string{fmt.Sprintf("a move%s from %d members of %s on %s, which hold %d KiB",
		mentionIf(m.InPlace, " in place"), m.Source.Members, kind, m.Source.Release, m.Source.Kilobytes)}
	for i, step := range m.Steps {
		lines = append(lines, fmt.Sprintf("%3d. %s", i+1, step))
	}
	return strings.Join(lines, "\n")
}

// valid reports whether each step can follow the one before it.
func (m *MovePlan) valid() bool {
	at, possible := unseeded, false
	for _, step := range m.Steps {
		if at, possible = step.after(at); !possible {
			break
		}
	}
	return possible
}

// smaller returns the valid plans with fewer steps, the largest cuts first, and then those with one fault less.
func (m *MovePlan) smaller() iter.Seq[*MovePlan] {
	return func(yield func(*MovePlan) bool) {
		offer := func(steps []MoveStep) bool {
			smaller := *m
			smaller.Steps = steps
			return !smaller.valid() || yield(&smaller)
		}
		for length := len(m.Steps) - 1; length > 0; length-- {
			for from := len(m.Steps) - length; from > 0; from-- {
				if !offer(slices.Delete(slices.Clone(m.Steps), from, from+length)) {
					return
				}
			}
		}
		for i, step := range m.Steps {
			for _, milder := range step.milder() {
				if !offer(replaced(m.Steps, i, milder)) {
					return
				}
			}
		}
	}
}

func (p Plan) withSmallerMoves(yield func(Plan) bool) {
	for p.Move = range p.Move.smaller() {
		if !yield(p) {
			return
		}
	}
}

// milder returns the step without each of its faults in turn.
func (s MoveStep) milder() (steps []MoveStep) {
	add := func(present bool, remove func(*MoveStep)) {
		if step := s; present {
			remove(&step)
			steps = append(steps, step)
		}
	}
	add(s.Outage != nil, func(s *MoveStep) { s.Outage = nil })
	add(s.Cut != nil, func(s *MoveStep) { s.Cut = nil })
	add(s.Cancelled > 0, func(s *MoveStep) { s.Cancelled = 0 })
	for fewer := range fewerFaults(s.OnRung) {
		add(true, func(s *MoveStep) { s.OnRung = fewer })
	}
	for fewer := range fewerFaults(s.OnSource) {
		add(true, func(s *MoveStep) { s.OnSource = fewer })
	}
	return steps
}
