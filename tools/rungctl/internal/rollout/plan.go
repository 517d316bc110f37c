package rollout

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/admin"
)

// plan is what remains to be done. It follows from the cluster's state alone,
// so a run that was killed needs no record of its own.
type plan struct {
	from, target version.Version
	// At most one of hold and downgrade is set, and neither if it is in force.
	hold, downgrade bool
	// migrate says that the members' data goes down to the target.
	migrate bool
	// stopped is the member that an earlier run left stopped, or nobody.
	stopped admin.ID
	replace []admin.Member
	// A hold, old or new, is either finalized or kept.
	finalize, staysHeld bool
}

func makePlan(s state, target version.Version, keepHold bool) (plan, error) {
	p := plan{from: release(s.ClusterVersion), target: target, replace: s.pending(target)}
	switch {
	case p.from.IsZero():
		return plan{}, errors.New("the cluster has no version yet; wait until it has elected a leader")
	case s.Downgrading && p.from != target:
		return plan{}, fmt.Errorf("a downgrade to %[1]s is in progress; finish it with --to %[1]s, or run `rungctl downgrade --cancel`", p.from.Series())
	case s.Downgrading:
		p.migrate = true
	case target.Less(p.from):
		p.migrate, p.downgrade = true, true
	default:
		p.hold = !s.Held && len(p.replace) > 0
	}
	held := s.Held || p.hold
	p.finalize, p.staysHeld = held && !keepHold, held && keepHold

	// Every member must be there, with one exception: a run that was killed may
	// have left one stopped, and replacing that one costs nothing.
	down := s.where(func(m admin.Member) bool { return !m.Reachable })
	switch {
	case len(down) == 0:
	case len(down) == 1 && s.pinned() && !p.downgrade && down[0].Migration == nil && down[0].Role != admin.Unstarted:
		p.stopped = down[0].ID
	default:
		return plan{}, fmt.Errorf("%s is not reachable; start it on the release that it last ran, or remove it, and run the command again", nameOf(down[0]))
	}
	return p, nil
}

// pending returns the members to replace, in order: one that is stopped, then
// learners, followers, and the leader.
func (s state) pending(target version.Version) []admin.Member {
	rank := func(m admin.Member) int {
		return slices.Index([]bool{!m.Reachable, m.Role == admin.Learner, m.Role != admin.Leader, true}, true)
	}
	pending := s.where(func(m admin.Member) bool { return !m.Reachable || release(m.BinaryVersion) != target })
	slices.SortStableFunc(pending, func(a, b admin.Member) int { return cmp.Compare(rank(a), rank(b)) })
	return pending
}

// heldAt returns the cluster version while the binaries are replaced.
func (p plan) heldAt() version.Version {
	if p.migrate {
		return p.target
	}
	return p.from
}

// steps describes the plan, one line for each step.
func (p plan) steps() []string {
	var steps []string
	target := p.target.Series()
	if p.hold {
		steps = append(steps, "hold the cluster version at "+p.from.Series())
	}
	if p.downgrade {
		steps = append(steps, "enable the downgrade to "+target)
	}
	if p.migrate {
		steps = append(steps, "wait until every member has migrated its data")
	}
	for _, m := range p.replace {
		steps = append(steps, fmt.Sprintf("replace %s (%s): %s to %s", nameOf(m), roleOf(m), m.BinaryVersion.Series(), target))
	}
	if p.finalize {
		steps = append(steps, "finalize, with the cluster version at "+target)
	}
	return steps
}
