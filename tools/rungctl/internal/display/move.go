package display

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/rungkv/rung/modules/server/admin"
)

// Move gives the lines about a move, or nothing if there is none.
func Move(m *admin.MoveStatus) string {
	if m == nil {
		return ""
	}
	var b strings.Builder
	if m.InPlace {
		fmt.Fprintf(&b, "%sReplacing etcd in place: phase %s", nodes(m), m.Phase)
	} else {
		fmt.Fprintf(&b, "Move from %s: phase %s", cmp.Or(strings.Join(m.Source, ","), "a source that no flag names"), m.Phase)
	}
	switch m.Phase {
	case admin.MoveSeeding:
		if m.Progress != "" {
			fmt.Fprintf(&b, " (%s)", Printable(m.Progress))
		}
	case admin.MoveSwapping, admin.MoveFinalized:
	case admin.MoveAbandoned:
		fmt.Fprintf(&b, ", stopped at revision %d", m.Revision)
	case admin.MoveDiverged, admin.MoveDetached, admin.MoveAwaitingRestore:
		fmt.Fprintf(&b, ", revision %d, %s", m.Revision, verified(m))
	default:
		fmt.Fprintf(&b, ", revision %d, lag %d, %s", m.Revision, m.Lag, verified(m))
	}
	if m.Closed {
		b.WriteString(", source closed")
	}
	b.WriteString("\n")
	for _, problem := range m.Problems {
		fmt.Fprintf(&b, "Problem: %s\n", Printable(problem))
	}
	for _, n := range m.Nodes {
		if n.Problem != "" {
			fmt.Fprintf(&b, "Problem on %s: %s\n", Printable(cmp.Or(n.Name, n.ID.String())), Printable(n.Problem))
		}
	}
	return b.String()
}

// nodes gives a table and an empty line, or nothing once etcd is gone.
func nodes(m *admin.MoveStatus) string {
	if m.Phase == admin.MoveFinalized {
		return ""
	}
	rows := [][]string{{"NODE", "ID", "RUNS", "ETCD", "CAN SWAP BACK"}}
	for _, n := range m.Nodes {
		back := yesNo(n.CanSwapBack)
		if n.Runs != admin.RunsRung {
			back = ""
		}
		rows = append(rows, []string{n.Name, n.ID.String(), string(n.Runs), n.EtcdVersion, back})
	}
	if m.Phase == admin.MoveSwapping {
		return table(rows) + "\n"
	}
	return "\n" + table(rows) + "\n"
}

func verified(m *admin.MoveStatus) string {
	if m.Verified == 0 {
		return "not verified yet"
	}
	return fmt.Sprintf("verified at revision %d", m.Verified)
}

// MoveReport gives what a step found and did.
func MoveReport(request admin.MoveRequest, r *admin.MoveReport) string {
	var b strings.Builder
	for _, note := range r.Notes {
		b.WriteString(Printable(note) + "\n")
	}
	for _, blocker := range r.Blockers {
		fmt.Fprintf(&b, "Blocked: %s\n", Printable(blocker))
	}
	switch {
	case r.Done && r.Held > 0:
		fmt.Fprintf(&b, "Writes were held for %s.\n", r.Held.Round(time.Millisecond))
	case request.DryRun && !r.Done && len(r.Blockers) == 0:
		fmt.Fprintf(&b, "Nothing blocks `rungctl move %s`. Nothing was changed.\n", request.Step)
	}
	return b.String()
}

// MissingChange gives one line. The key and the value are always quoted, since they may
// hold any bytes.
func MissingChange(c admin.MissingChange) string {
	switch {
	case c.Deleted:
		return fmt.Sprintf("%d delete %q\n", c.Revision, c.Key)
	case c.Lease != 0:
		return fmt.Sprintf("%d put %q %q lease %016x\n", c.Revision, c.Key, c.Value, c.Lease)
	default:
		return fmt.Sprintf("%d put %q %q\n", c.Revision, c.Key, c.Value)
	}
}
