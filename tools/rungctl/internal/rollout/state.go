package rollout

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/admin"
)

// state is the cluster at one moment. Its methods that return an error say why
// a condition does not hold.
type state struct{ *admin.Status }

// nameOf returns a member's name in a form that is safe to print.
func nameOf(m admin.Member) string {
	if m.Name == "" {
		return m.ID.String()
	}
	return printable(m.Name)
}

func printable(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}

// release drops a version's patch number.
func release(v version.Version) version.Version {
	r, _ := version.Parse(v.Series())
	return r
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

// nobody excepts no member from healthyExcept.
const nobody admin.ID = 0

// healthyExcept is the condition for a step forward: no other member is missing.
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

// canSpare is the weaker condition for a step back: stopping the member does
// not cost the quorum. One or two voters have none to spare, so there it is
// enough that no other is missing.
func (s state) canSpare(id admin.ID) error {
	m, err := s.member(id)
	if err != nil || !m.Reachable || m.SafeToStop {
		return err
	}
	return s.healthyExcept(id)
}

// serves is the condition for a replaced member.
func (s state) serves(id admin.ID, target version.Version) error {
	m, err := s.member(id)
	if err != nil {
		return err
	}
	if m.Reachable && release(m.BinaryVersion) != target {
		return fmt.Errorf("%s runs %s", nameOf(m), m.BinaryVersion.Series())
	}
	return healthy(m)
}

// replaceable is the condition for giving any member the target's binary.
func (s state) replaceable(target version.Version) error {
	if !s.Quorum || target.Less(release(s.ClusterVersion)) {
		return fmt.Errorf("the cluster version is not yet %s", target.Series())
	}
	for _, m := range s.Members {
		if m.Migration != nil || (m.Reachable && !m.Settled) {
			return fmt.Errorf("the data of %s is not ready for %s%s", nameOf(m), target.Series(), progressOf(m))
		}
	}
	return nil
}

// settled is the condition for the end: every member is wholly at the release.
func (s state) settled(at version.Version) error {
	for _, m := range s.Members {
		if m.Reachable && (release(m.ClusterVersion) != at || release(m.StorageVersion) != at) {
			return fmt.Errorf("%s is at cluster version %s and storage version %s%s",
				nameOf(m), m.ClusterVersion.Series(), m.StorageVersion.Series(), progressOf(m))
		}
	}
	if s.Downgrading {
		return errors.New("the downgrade has not ended")
	}
	return s.healthyExcept(nobody)
}

func progressOf(m admin.Member) string {
	switch {
	case m.Problem != "":
		return ": " + printable(m.Problem)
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
