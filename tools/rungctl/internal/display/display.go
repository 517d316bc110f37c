// Package display puts a cluster's state into words and tables.
package display

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf8"

	"github.com/rungkv/rung/modules/core/downgrade"
	"github.com/rungkv/rung/modules/core/schema"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/admin"
)

const unknown = "-"

// Release writes a release as an operator should type it.
func Release(v version.Version) string { return admin.Releases().Name(v) }

// Printable quotes text from the cluster, such as a name, if a terminal would not
// show it as it is.
func Printable(text string) string {
	if !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}

// Status gives the table of members, the cluster's phase and the next step.
func Status(s *admin.Status) string {
	next := "Next: " + Printable(s.NextStep) + "\n"
	if s.Move != nil && s.Move.Phase == admin.MoveSwapping {
		return Move(s.Move) + next // Rung's own cluster is not what serves
	}
	rows := [][]string{{"NAME", "ID", "ROLE", "BACKEND", "CONSENSUS", "BINARY", "CLUSTER", "STORAGE", "LAG", "MIGRATION", "SAFE TO STOP"}}
	for _, m := range s.Members {
		role, lag := string(m.Role), strconv.FormatUint(m.Lag, 10)
		if !m.Reachable {
			lag = ""
			if m.Role != admin.Unstarted {
				role += " (unreachable)"
			}
		}
		rows = append(rows, []string{
			m.Name, m.ID.String(), role, string(m.Backend), string(m.Consensus),
			m.BinaryVersion.String(), m.ClusterVersion.String(), m.StorageVersion.String(),
			lag, migration(m), yesNo(m.SafeToStop),
		})
	}
	summary := fmt.Sprintf("Cluster %s: version %s, phase %s", s.ClusterID, cmp.Or(s.ClusterVersion.String(), "undecided"), s.Phase)
	if s.Held && s.Phase != version.Held {
		summary += ", held"
	}
	if !s.Quorum {
		summary += ", NO QUORUM"
	}
	return table(rows) + "\n" + summary + "\n" + quotaAndAlarms(s) + Backup(s.Backup) + Move(s.Move) + next
}

func migration(m admin.Member) string {
	switch {
	case m.Migration == nil:
		return ""
	case !m.Reachable:
		return "pending"
	default:
		return fmt.Sprintf("%d%%", m.Migration.Percent)
	}
}

// Progress says in one line what each of the members is waited for.
func Progress(members []admin.Member) string {
	var parts []string
	for _, m := range members {
		state := "settling"
		switch {
		case !m.Reachable:
			state = "unreachable"
		case m.Problem != "":
			state = "failing: " + Printable(m.Problem)
		case m.Migration != nil:
			state = "migrating, " + migration(m)
		}
		parts = append(parts, fmt.Sprintf("%s (%s)", Printable(cmp.Or(m.Name, m.ID.String())), state))
	}
	return strings.Join(parts, ", ")
}

// Verdict gives what a downgrade would do to each member, and what blocks it.
func Verdict(v *downgrade.Verdict) string {
	var b strings.Builder
	fmt.Fprintf(&b, "Downgrade from %s to %s\n\n", v.From, v.Target)
	rows := [][]string{{"NAME", "REACHABLE", "REWRITTEN", "DROPPED", "DISK NEEDED", "DISK FREE"}}
	var steps []string
	for _, m := range v.Members {
		row := []string{m.Name, yesNo(m.Reachable), "", "", "", ""}
		if m.Reachable && m.Failure == "" {
			row = append(row[:2], volume(m.Rewritten), volume(m.Dropped), size(m.DiskNeeded), size(m.DiskFree))
		}
		rows = append(rows, row)
		for _, step := range m.Steps {
			if text := step.String(); !slices.Contains(steps, text) {
				steps = append(steps, text)
			}
		}
	}
	b.WriteString(table(rows) + "\n")
	for _, step := range steps {
		fmt.Fprintf(&b, "Step: %s\n", step)
	}
	for _, feature := range v.Disables {
		fmt.Fprintf(&b, "Disables: %s\n", feature)
	}
	for _, blocker := range v.Blockers {
		fmt.Fprintf(&b, "Blocked: %s\n", Printable(blocker.Message))
	}
	if v.Clear() {
		b.WriteString("Nothing blocks the downgrade.\n")
	}
	return b.String()
}

func table(rows [][]string) string {
	var b strings.Builder
	w := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i := range row {
			row[i] = Printable(cmp.Or(row[i], unknown))
		}
		_, _ = fmt.Fprintln(w, strings.Join(row, "\t"))
	}
	_ = w.Flush()
	return b.String()
}

func volume(v schema.Volume) string {
	switch v.Rows {
	case 0:
		return "nothing"
	case 1:
		return "1 row, " + size(v.Bytes)
	default:
		return fmt.Sprintf("%d rows, %s", v.Rows, size(v.Bytes))
	}
}

func size(bytes int64) string {
	switch {
	case bytes < 0:
		return unknown
	case bytes < 1<<10:
		return fmt.Sprintf("%d B", bytes)
	case bytes < 1<<20:
		return fmt.Sprintf("%.1f KiB", float64(bytes)/(1<<10))
	case bytes < 1<<30:
		return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20))
	default:
		return fmt.Sprintf("%.1f GiB", float64(bytes)/(1<<30))
	}
}

func yesNo(yes bool) string {
	if yes {
		return "yes"
	}
	return "no"
}
