package control

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/admin"
)

// nextStep names the most urgent thing for an operator to do.
func nextStep(s *admin.Status) string {
	if step := mendHealth(s); step != "" {
		return step
	}
	at := s.ClusterVersion.Series()
	newest := s.ClusterVersion
	for _, m := range s.Members {
		if newest.Less(m.BinaryVersion) {
			newest = m.BinaryVersion
		}
	}
	older := names(s, func(m admin.Member) bool { return m.BinaryVersion.Less(newest) })
	newer := names(s, func(m admin.Member) bool { return s.ClusterVersion.Less(m.BinaryVersion) })
	unsettled := names(s, func(m admin.Member) bool { return !m.Settled })

	switch {
	case s.Phase == version.Starting:
		return "Wait for the leader to set the first cluster version."
	case s.Phase == version.Migrating:
		return fmt.Sprintf("Wait for %s to migrate to %s before replacing binaries.",
			names(s, func(m admin.Member) bool { return m.Migration != nil }), at)
	case s.Phase == version.Raising:
		return fmt.Sprintf("Wait: the cluster version is rising to %s.", s.Ceiling.Series())
	case unsettled != "":
		return fmt.Sprintf("Wait for %s to settle at %s.", unsettled, at)
	case s.Downgrading:
		return fmt.Sprintf("Restart %s on %s, one at a time. To stay on the newer release, run `rungctl downgrade --cancel`.", newer, at)
	case older != "":
		return fmt.Sprintf("To upgrade, restart %s on %s, one at a time. To roll back, restart %s on %s.", older, newest.Series(), newer, at)
	case s.Held && newer != "":
		return fmt.Sprintf("Run `rungctl finalize` to raise the cluster version to %s. Until then any member can go back to %s.", newest.Series(), at)
	case s.Held:
		return fmt.Sprintf("The version is held at %s. Restart the members on a newer release, or end the hold with `rungctl finalize`.", at)
	default:
		return fmt.Sprintf("Nothing to do: every member runs %s.", at)
	}
}

// mendHealth returns nothing if every member is healthy.
func mendHealth(s *admin.Status) string {
	down := names(s, func(m admin.Member) bool { return !m.Reachable && m.Role != admin.Unstarted })
	switch {
	case !s.Quorum && down != "":
		return fmt.Sprintf("The cluster has no quorum. Start or reconnect %s, and stop nothing else.", down)
	case !s.Quorum:
		return "The cluster has no leader. Wait for an election, and stop nothing."
	}
	for _, m := range s.Members {
		remove := fmt.Sprintf("or remove it with `etcdctl member remove %s`.", m.ID)
		switch {
		case m.Role == admin.Unstarted && s.ClusterVersion.Less(m.OldestVersion):
			return fmt.Sprintf("Member %s cannot join below %s. Upgrade the other members and end any hold, %s", name(m), m.OldestVersion.Series(), remove)
		case m.Role == admin.Unstarted:
			return fmt.Sprintf("Start member %s with --initial-cluster-state=existing, %s", name(m), remove)
		case !m.Reachable && m.Migration != nil:
			return fmt.Sprintf("Start %s on the binary that it last ran, so that it can migrate, %s", name(m), remove)
		case !m.Reachable:
			return fmt.Sprintf("Start or reconnect %s, %s", name(m), remove)
		case m.Problem != "":
			return fmt.Sprintf("See the log of %s, which keeps failing at a step: %s.", name(m), m.Problem)
		case !m.Healthy || m.Role == admin.Joining:
			return fmt.Sprintf("Wait for %s to catch up.", name(m))
		}
	}
	return ""
}

func name(m admin.Member) string { return cmp.Or(m.Name, m.ID.String()) }

// names lists the matching members in the order in which to restart them: the
// leader last.
func names(s *admin.Status, match func(admin.Member) bool) string {
	var others, leader []string
	for _, m := range s.Members {
		switch {
		case !match(m):
		case m.Role == admin.Leader:
			leader = append(leader, name(m))
		default:
			others = append(others, name(m))
		}
	}
	return strings.Join(append(others, leader...), ", ")
}
