package offline

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/rungkv/rung/modules/server/internal/cluster/timeline"
)

// defineTarget declares the flags that choose a point of a continuous backup.
func defineTarget(flags *flag.FlagSet, target *timeline.Target) {
	defineCount(flags, &target.Timeline, "timeline", "Restore from timeline `N`. Default: the newest that has the point.")
	defineCount(flags, &target.Revision, "to-revision", "Restore a continuous backup as it was at revision `N`. Default: its end.")
	flags.Func("to-time", "Restore a continuous backup as it was at a `TIME`, such as 2026-03-01T14:30:00Z.", func(text string) (err error) {
		target.Time, err = parseTime(text)
		target.OrEnd = true
		return err
	})
}

// parseTime reads RFC 3339, which also allows a space for the T, and small letters.
func parseTime(text string) (time.Time, error) {
	text = strings.Replace(strings.ToUpper(strings.TrimSpace(text)), " ", "T", 1)
	if t, err := time.Parse(time.RFC3339, text); err == nil && t.Unix() > 0 {
		return t, nil
	} else if err == nil {
		return time.Time{}, errors.New("no backup is that old")
	}
	if _, err := time.Parse(time.RFC3339, text+"Z"); err == nil {
		return time.Time{}, fmt.Errorf("it has no zone; write %sZ for UTC, or an offset such as %[1]s+02:00", text)
	}
	return time.Time{}, errors.New("write a time with its seconds and zone, such as 2026-03-01T14:30:00Z or 2026-03-01T16:30:00+02:00")
}

// find returns the point that a target means, and says which it is.
func (c continuous) find(ctx context.Context, w io.Writer, target timeline.Target) (*timeline.Point, error) {
	if len(c.timelines) == 0 {
		return nil, c.noTimelines()
	}
	p, err := c.Find(ctx, c.timelines, target)
	if err != nil {
		return nil, err
	}
	t := p.Timeline
	if p.Incomplete {
		defer printf(w, "No member had recorded the leases, users and roles around that revision. The users and roles may be earlier ones, and there may be more leases.\n")
	}
	if p.BeforeSnapshot {
		printf(w, "Timeline %s, revision %d.\nThat is before the timeline's oldest snapshot, so the leases, users and roles are those of revision %d, of %s.\n",
			t.Number, p.Revision, t.Oldest.Revision, timeline.FormatTime(t.Oldest.Time))
	} else {
		printf(w, "Timeline %s, revision %d, of %s.\n", t.Number, p.Revision, timeline.FormatTime(p.Time))
	}
	if target.Time.After(t.End.Time) {
		printf(w, "That is the backup's end, %s before the time that you gave. An idle cluster uploads nothing for that long, but so does one that has failed.\n",
			target.Time.Sub(t.End.Time).Round(time.Millisecond))
	}
	if len(c.timelines) > 1 {
		printf(w, "This URL has %d timelines. `rung backup list` shows them, and --timeline chooses one.\n", len(c.timelines))
	}
	return p, nil
}

// fix returns flags that mean one point however the backup grows, and that point. The end of a
// timeline moves, and so does its last revision, at which leases and users may still change.
func (c continuous) fix(ctx context.Context, p *timeline.Point, asked timeline.Target) (*timeline.Point, string, error) {
	flags := "--timeline=" + p.Timeline.Number.String()
	if !asked.Time.IsZero() || p.Revision == p.Timeline.End.Revision && !p.BeforeSnapshot {
		atTime, err := c.Find(ctx, c.timelines, timeline.Target{Timeline: p.Timeline.Number, Time: p.Time})
		// A segment that was ended by its size has revisions after its last time.
		if err != nil || atTime.Revision == p.Revision {
			return atTime, flags + " --to-time=" + timeline.FormatTime(p.Time), err
		}
	}
	return p, fmt.Sprintf("%s --to-revision=%d", flags, p.Revision), nil
}
