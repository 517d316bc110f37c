package display

import (
	"fmt"
	"strings"
	"time"

	"github.com/rungkv/rung/modules/server/admin"
)

// Backup gives the lines on the continuous backup, if there is one.
func Backup(b *admin.BackupStatus) string {
	if b == nil {
		return ""
	}
	var out strings.Builder
	line := func(format string, args ...any) { fmt.Fprintf(&out, format+"\n", args...) }
	key, behind := "NOT ENCRYPTED", "up to date"
	if b.Key != "" {
		key = "key " + Printable(b.Key)
	}
	if b.BehindSeconds > 0 {
		behind = time.Duration(b.BehindSeconds*float64(time.Second)).Round(10*time.Millisecond).String() + " behind"
	}
	if b.Timeline == 0 {
		line("Backup to %s: no timeline yet, %s", Printable(b.URL), key)
	} else {
		line("Backup to %s: timeline %d, %s, %s", Printable(b.URL), b.Timeline, key, behind)
	}
	if b.Newest.Revision == 0 {
		line("  Restorable: nothing yet")
	} else {
		line("  Restorable: from %s to %s", backupPoint(b.Oldest), backupPoint(b.Newest))
	}
	switch {
	case b.Check.Time.IsZero():
		line("  Last check: none yet")
	case b.Check.Problem == "":
		line("  Last check: %s restored to the cluster's hash", backupPoint(b.Check.BackupPoint))
	default:
		line("  Last check: %s FAILED", backupPoint(b.Check.BackupPoint))
	}
	if gap := b.Gap; gap.After.Revision != 0 {
		line("  Gap: from %s to %s, because %s", backupPoint(gap.After), backupPoint(gap.Until), Printable(gap.Reason))
	} else if gap.Reason != "" {
		line("  Gap: before %s, because %s", backupPoint(gap.Until), Printable(gap.Reason))
	}
	for _, problem := range b.Problems {
		line("  Problem: %s", Printable(problem))
	}
	return out.String()
}

func backupPoint(p admin.BackupPoint) string {
	return fmt.Sprintf("%s (revision %d)", p.Time.UTC().Format("2006-01-02T15:04:05.000Z"), p.Revision)
}
