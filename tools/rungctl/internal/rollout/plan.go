package rollout

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/tools/rungctl/internal/display"
)

func errNoVersion(s state) error {
	if s.Move != nil && s.Move.Phase == admin.MoveSwapping {
		return errors.New("etcd is being replaced in place, and Rung has no cluster yet; see `rungctl status`")
	}
	return errors.New("the cluster has no version yet; wait until it has elected a leader")
}

// plan is what remains to be done. It follows from the cluster's state alone,
// so a run that was killed needs no record of its own.
type plan struct {
	// The target is zero in a restart.
	from, target version.Version
	// At most one of hold and downgrade is set, and neither if it is in force.
	hold, downgrade bool
	// migrate says that the members' data goes down to the target.
	migrate bool
	// stopped is the member that an earlier run left stopped, or noMember.
	stopped admin.ID
	replace []admin.Member
	// A hold, old or new, is either finalized or kept.
	finalize, staysHeld bool
}

func makePlan(s state, target version.Version, keepHold bool) (p plan, err error) {
	p = plan{from: s.ClusterVersion, target: target, replace: s.notOn(target)}
	switch {
	case p.from.IsZero():
		return plan{}, errNoVersion(s)
	case s.Downgrading && p.from != target:
		return plan{}, fmt.Errorf("a downgrade to %[1]s is in progress; finish it with --to %[1]s, or run `rungctl downgrade --cancel`", display.Release(p.from))
	case s.Downgrading:
		p.migrate = true
	case target.Less(p.from):
		p.migrate, p.downgrade = true, true
	default:
		p.hold = !s.Held && len(p.replace) > 0
	}
	held := s.Held || p.hold
	p.finalize, p.staysHeld = held && !keepHold, held && keepHold
	p.stopped, err = s.leftStopped(func(m admin.Member) bool { return s.pinned() && !p.downgrade && m.Migration == nil })
	return p, err
}

// makeRestartPlan leaves an operator's hold or downgrade as it is. A command
// that installs a newer release by mistake is found out at the first member,
// so a restart needs a hold only where that one member could raise the version.
func makeRestartPlan(s state, keepHold bool) (p plan, err error) {
	if s.ClusterVersion.IsZero() {
		return plan{}, errNoVersion(s)
	}
	p = plan{from: s.ClusterVersion, replace: s.inRollOrder(func(admin.Member) bool { return true })}
	p.hold = !s.pinned() && len(s.where(func(m admin.Member) bool { return m.BinaryVersion == s.ClusterVersion })) == 1
	p.finalize = p.hold && !keepHold
	p.staysHeld = (s.Held || p.hold) && !p.finalize
	p.stopped, err = s.leftStopped(func(admin.Member) bool { return true })
	return p, err
}

// leftStopped checks that every member is there, with one exception: a run that
// was killed may have left one stopped, and replacing that one costs nothing.
func (s state) leftStopped(plausible func(admin.Member) bool) (admin.ID, error) {
	switch down := s.where(func(m admin.Member) bool { return !m.Reachable }); {
	case len(down) == 0:
		return noMember, nil
	case len(down) == 1 && down[0].Role != admin.Unstarted && plausible(down[0]):
		return down[0].ID, nil
	default:
		return noMember, fmt.Errorf("%s is not reachable; start it on the release that it last ran, or remove it, and run the command again", nameOf(down[0]))
	}
}

// notOn returns the members that are not running on a release, in roll order.
func (s state) notOn(target version.Version) []admin.Member {
	return s.inRollOrder(func(m admin.Member) bool { return !m.Reachable || m.BinaryVersion != target })
}

// inRollOrder returns the matching members: one that is stopped, then learners,
// followers, and the leader.
func (s state) inRollOrder(matches func(admin.Member) bool) []admin.Member {
	rank := func(m admin.Member) int {
		return slices.Index([]bool{!m.Reachable, m.Role == admin.Learner, m.Role != admin.Leader, true}, true)
	}
	members := s.where(matches)
	slices.SortStableFunc(members, func(a, b admin.Member) int { return cmp.Compare(rank(a), rank(b)) })
	return members
}

// heldAt returns the cluster version while the binaries are replaced.
func (p plan) heldAt() version.Version {
	if p.migrate {
		return p.target
	}
	return p.from
}

// steps describes the plan, one line for each step.
func (p plan) steps(soak time.Duration) []string {
	var steps []string
	add := func(applies bool, format string, args ...any) {
		if applies {
			steps = append(steps, fmt.Sprintf(format, args...))
		}
	}
	restart, target := p.target.IsZero(), display.Release(cmp.Or(p.target, p.from))
	add(p.hold, "hold the cluster version at %s", display.Release(p.from))
	add(p.downgrade, "enable the downgrade to %s", target)
	add(p.migrate, "wait until every member has migrated its data")
	for i, m := range p.replace {
		add(restart, "restart %s (%s) on %s", nameOf(m), roleOf(m), display.Release(m.BinaryVersion))
		add(!restart, "replace %s (%s): %s to %s", nameOf(m), roleOf(m), display.Release(m.BinaryVersion), target)
		add(soak > 0 && i == 0 && len(p.replace) > 1, "watch %s for %v", nameOf(m), soak)
	}
	add(soak > 0 && (len(p.replace) > 0 || p.finalize), "watch the cluster for %v", soak)
	add(p.finalize, "finalize, with the cluster version at %s", target)
	return steps
}
