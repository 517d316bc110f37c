package admin

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/rungkv/rung/modules/core/version"
)

// Advice names the most urgent thing for an operator to do. A member puts its
// own advice in NextStep; a client that knows later releases can do better.
func (s *Status) Advice() string {
	if step := s.Move.nodeAdvice(); step != "" {
		return step
	}
	if step := alarmAdvice(s); step != "" && s.Quorum {
		return step
	}
	if step := healthAdvice(s); step != "" {
		return step
	}
	at := Releases().Name(s.ClusterVersion)
	newest := s.ClusterVersion
	for _, m := range s.Members {
		if newest.Less(m.BinaryVersion) {
			newest = m.BinaryVersion
		}
	}
	older := names(s, func(m Member) bool { return m.BinaryVersion.Less(newest) })
	newer := names(s, func(m Member) bool { return s.ClusterVersion.Less(m.BinaryVersion) })
	unsettled := names(s, func(m Member) bool { return !m.Settled })

	switch {
	case s.Phase == version.Starting:
		return "Wait for the leader to set the first cluster version."
	case s.Phase == version.Migrating:
		return fmt.Sprintf("Wait for %s to migrate to %s before replacing binaries.",
			names(s, func(m Member) bool { return m.Migration != nil }), at)
	case s.Phase == version.Raising:
		return fmt.Sprintf("Wait: the cluster version is rising to %s.", Releases().Name(s.Ceiling))
	case unsettled != "":
		return fmt.Sprintf("Wait for %s to settle at %s.", unsettled, at)
	case s.Downgrading:
		return fmt.Sprintf("Restart %s on %s, one at a time. To stay on the newer release, run `rungctl downgrade --cancel`.", newer, at)
	case older != "":
		return fmt.Sprintf("To upgrade, restart %s on %s, one at a time. To roll back, restart %s on %s.", older, Releases().Name(newest), newer, at)
	case s.Held && newer != "":
		return fmt.Sprintf("Run `rungctl finalize` to raise the cluster version to %s. Until then any member can go back to %s.", Releases().Name(newest), at)
	case s.Held:
		return fmt.Sprintf("The version is held at %s. Restart the members on a newer release, or end the hold with `rungctl finalize`.", at)
	case s.Move != nil && s.Move.InPlace:
		return s.Move.inPlaceAdvice()
	case s.Move != nil:
		return s.Move.advice()
	default:
		return cmp.Or(quotaAdvice(s), s.Backup.advice(), fmt.Sprintf("Nothing to do: every member runs %s.", at))
	}
}

// healthAdvice returns "" if every member is healthy.
func healthAdvice(s *Status) string {
	down := names(s, func(m Member) bool { return !m.Reachable && m.Role != Unstarted })
	switch {
	case !s.Quorum && down != "":
		return fmt.Sprintf("The cluster has no quorum. Start or reconnect %s, and stop nothing else. "+
			"If a majority is gone for good, stop the rest and start one with --force-new-cluster.", down)
	case !s.Quorum:
		return "The cluster has no leader. Wait for an election, and stop nothing."
	}
	for _, m := range s.Members {
		remove := fmt.Sprintf("or remove it with `etcdctl member remove %s`.", m.ID)
		switch {
		case m.Role == Unstarted && s.ClusterVersion.Less(m.OldestVersion):
			return fmt.Sprintf("Member %s cannot join below %s. Upgrade the other members and end any hold, %s", name(m), Releases().Name(m.OldestVersion), remove)
		case m.Role == Unstarted:
			return fmt.Sprintf("Start member %s with --initial-cluster-state=existing, %s", name(m), remove)
		case !m.Reachable && m.Migration != nil:
			return fmt.Sprintf("Start %s on the binary that it last ran, so that it can migrate, %s", name(m), remove)
		case !m.Reachable:
			return fmt.Sprintf("Start or reconnect %s, %s", name(m), remove)
		case m.Problem != "":
			return fmt.Sprintf("See the log of %s, which keeps failing at a step: %s.", name(m), m.Problem)
		case !m.Healthy || m.Role == Joining:
			return fmt.Sprintf("Wait for %s to catch up.", name(m))
		}
	}
	return ""
}

func name(m Member) string { return cmp.Or(m.Name, m.ID.String()) }

// names lists the matching members in the order in which to restart them: the
// leader last.
func names(s *Status, match func(Member) bool) string {
	var others, leader []string
	for _, m := range s.Members {
		switch {
		case !match(m):
		case m.Role == Leader:
			leader = append(leader, name(m))
		default:
			others = append(others, name(m))
		}
	}
	return strings.Join(append(others, leader...), ", ")
}
