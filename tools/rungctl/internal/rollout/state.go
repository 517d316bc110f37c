package rollout

import (
	"errors"
	"fmt"
	"slices"

	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/tools/rungctl/internal/display"
)

// state is the cluster at one moment. Its methods that return an error say why
// a condition does not hold.
type state struct{ *admin.Status }

// nameOf returns a member's name in a form that is safe to print.
func nameOf(m admin.Member) string {
	if m.Name == "" {
		return m.ID.String()
	}
	return display.Printable(m.Name)
}

// sameProcess and startedAgain compare two sightings of a member. Both are false if either
// lacks a start time, which older builds do not report.
func sameProcess(before, now admin.Member) bool {
	return !now.StartedAt.IsZero() && now.StartedAt.Equal(before.StartedAt)
}

func startedAgain(before, now admin.Member) bool {
	return !before.StartedAt.IsZero() && !now.StartedAt.IsZero() && !sameProcess(before, now)
}

func (s state) member(id admin.ID) (admin.Member, error) {
	if found := s.where(func(m admin.Member) bool { return m.ID == id }); len(found) > 0 {
		return found[0], nil
	}
	return admin.Member{}, fmt.Errorf("member %s has left the cluster", id)
}

func (s state) where(matches func(admin.Member) bool) []admin.Member {
	return slices.DeleteFunc(slices.Clone(s.Members), func(m admin.Member) bool { return !matches(m) })
}

func (s state) voters() int {
	return len(s.where(func(m admin.Member) bool { return m.Role != admin.Learner }))
}

// pinned reports whether the cluster version is kept from rising.
func (s state) pinned() bool { return s.Held || s.Downgrading }

func healthy(m admin.Member) error {
	switch {
	case !m.Reachable:
		return fmt.Errorf("%s is not reachable", nameOf(m))
	case !m.Healthy:
		return fmt.Errorf("%s has not caught up with a leader (%d entries behind)", nameOf(m), m.Lag)
	default:
		return nil
	}
}

// noMember stands where a member ID is optional and there is none.
const noMember admin.ID = 0

// healthyExcept checks that there is a quorum, and that every member but id is
// healthy. A rollout needs this before it stops a member.
func (s state) healthyExcept(id admin.ID) error {
	for _, m := range s.Members {
		if err := healthy(m); err != nil && m.ID != id {
			return err
		}
	}
	if !s.Quorum {
		return errors.New("the cluster has no quorum")
	}
	return nil
}

// canSpare checks that stopping the member does not cost the quorum, which is
// all that a rollback needs. A cluster of one or two voters loses its quorum
// with any stop, so there it is enough that every other member is healthy.
func (s state) canSpare(id admin.ID) error {
	m, err := s.member(id)
	if err != nil || !m.Reachable || m.SafeToStop {
		return err
	}
	return s.healthyExcept(id)
}

// serves checks that a member runs the target release and is healthy.
func (s state) serves(id admin.ID, target version.Version) error {
	m, err := s.member(id)
	if err != nil {
		return err
	}
	if m.Reachable && m.BinaryVersion != target {
		return fmt.Errorf("%s runs %s", nameOf(m), display.Release(m.BinaryVersion))
	}
	return healthy(m)
}

// replaceable checks that the target's binary could open every member's data.
func (s state) replaceable(target version.Version) error {
	if !s.Quorum || target.Less(s.ClusterVersion) {
		return fmt.Errorf("the cluster version is not yet %s", display.Release(target))
	}
	for _, m := range s.Members {
		if m.Migration != nil || (m.Reachable && !m.Settled) {
			return fmt.Errorf("the data of %s is not ready for %s%s", nameOf(m), display.Release(target), progressOf(m))
		}
	}
	return nil
}

// settled checks that every member is healthy, with its cluster version and its
// storage version at the release.
func (s state) settled(at version.Version) error {
	for _, m := range s.Members {
		if m.Reachable && (m.ClusterVersion != at || m.StorageVersion != at) {
			return fmt.Errorf("%s is at cluster version %s and storage version %s%s",
				nameOf(m), display.Release(m.ClusterVersion), display.Release(m.StorageVersion), progressOf(m))
		}
	}
	if s.Downgrading {
		return errors.New("the downgrade has not ended")
	}
	return s.healthyExcept(noMember)
}

func progressOf(m admin.Member) string {
	switch {
	case m.Problem != "":
		return ": " + display.Printable(m.Problem)
	case m.Migration != nil && m.Reachable:
		return fmt.Sprintf(": %d%% migrated", m.Migration.Percent)
	default:
		return ""
	}
}

func roleOf(m admin.Member) string {
	if !m.Reachable {
		return "down"
	}
	return string(m.Role)
}
