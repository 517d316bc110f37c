package offline

import (
	"context"
	"flag"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/modules/server/internal/cluster/timeline"
)

// listing is what the headers of a continuous backup show.
type listing struct {
	URL       string           `json:"url"`
	Timelines []listedTimeline `json:"timelines"`
	// Default is the timeline whose end a plain restore takes. Otherwise NoDefault says why there is none.
	Default   timeline.Number `json:"default,omitempty"`
	NoDefault string          `json:"no_default,omitempty"`
}

type listedTimeline struct {
	Number  timeline.Number   `json:"timeline"`
	Cluster admin.ID          `json:"cluster,omitempty"`
	Began   admin.BackupPoint `json:"began,omitzero"`
	Reason  string            `json:"reason,omitempty"`
	// Oldest and Newest are zero if nothing can be restored.
	Oldest    admin.BackupPoint `json:"oldest,omitzero"`
	Newest    admin.BackupPoint `json:"newest,omitzero"`
	Snapshots []listedSnapshot  `json:"snapshots"`
	// Keys are those of the snapshots and of the last segment, the oldest first.
	Keys   []string `json:"keys"`
	Damage string   `json:"damage,omitempty"`
}

type listedSnapshot struct {
	admin.BackupPoint
	// Bytes are counted uncompressed.
	Bytes int64  `json:"bytes"`
	Key   string `json:"key"`
}

func defineList(flags *flag.FlagSet) action {
	var key keyFlags
	key.define(flags)
	as := defineFormat(flags, tableFormat, jsonFormat)
	return func(ctx context.Context, env Env, operands []string) error {
		return env.withContinuous(ctx, operands[0], key, func(c continuous) error {
			l, err := c.list(ctx)
			if err != nil {
				return err
			}
			if *as == jsonFormat {
				return printJSON(env.Stdout, l)
			}
			return l.print(env.Stdout)
		})
	}
}

func (c continuous) list(ctx context.Context) (listing, error) {
	l := listing{URL: c.url.String(), Timelines: []listedTimeline{}}
	if len(c.timelines) == 0 {
		l.NoDefault = c.noTimelines().Error()
		return l, nil
	}
	latest, err := timeline.Latest(c.timelines)
	if l.Default = latest.Number; err != nil {
		l.NoDefault = err.Error()
	}
	for _, t := range c.timelines {
		snapshots, err := c.SnapshotHeaders(ctx, &t)
		if err != nil {
			return l, err
		}
		l.Timelines = append(l.Timelines, listTimeline(t, snapshots))
	}
	return l, nil
}

func listTimeline(t timeline.Timeline, snapshots []timeline.Header) listedTimeline {
	l := listedTimeline{
		Number: t.Number, Cluster: t.Start.Origin.Cluster, Began: t.Start.Point(), Reason: whyBegun(t),
		Snapshots: []listedSnapshot{}, Keys: []string{},
	}
	if t.Restorable() {
		l.Oldest, l.Newest = t.Oldest.Point(), t.End.Point()
	}
	if t.Damage != nil {
		l.Damage = t.Damage.Error()
	}
	for _, h := range snapshots {
		l.Snapshots = append(l.Snapshots, listedSnapshot{h.Point(), h.Snapshot.Bytes, keyName(h)})
	}
	for _, h := range append(snapshots, t.End) {
		if !h.IsZero() && !slices.Contains(l.Keys, keyName(h)) {
			l.Keys = append(l.Keys, keyName(h))
		}
	}
	return l
}

func keyName(h timeline.Header) string {
	if h.Key == "" {
		return "none"
	}
	return string(h.Key)
}

// whyBegun is empty if the timeline's origin cannot be read.
func whyBegun(t timeline.Timeline) string {
	switch origin := t.Start.Origin; {
	case t.Start.IsZero():
		return ""
	case origin.Follows != 0:
		return fmt.Sprintf("timeline %s could not be continued: %s", origin.Follows, origin.Reason)
	case origin.Reason != "":
		return "the cluster's timeline could not be continued: " + origin.Reason
	case len(origin.Found) > 0:
		return "the cluster was new or restored, and no timeline here had its history"
	}
	return "the backup was turned on"
}

func (l listing) print(w io.Writer) error {
	if len(l.Timelines) == 0 {
		printf(w, "Nothing can be restored: %s.\n", l.NoDefault)
		return nil
	}
	rows, notes := []string{"TIMELINE\tCLUSTER\tREVISIONS\tFROM\tTO\tSNAPSHOTS\tKEYS"}, ""
	for _, t := range l.Timelines {
		cluster, restorable := "-", "-\t-\t-"
		if t.Reason != "" {
			cluster = t.Cluster.String()
			notes += fmt.Sprintf("Timeline %s began at revision %d, of %s, because %s.\n", t.Number, t.Began.Revision, timeline.FormatTime(t.Began.Time), printable(t.Reason))
		}
		if t.Newest != (admin.BackupPoint{}) {
			restorable = fmt.Sprintf("%d-%d\t%s\t%s", t.Oldest.Revision, t.Newest.Revision, timeline.FormatTime(t.Oldest.Time), timeline.FormatTime(t.Newest.Time))
		} else if t.Damage == "" {
			notes += fmt.Sprintf("Timeline %s %s.\n", t.Number, unfinished)
		}
		if t.Damage != "" {
			notes += fmt.Sprintf("Timeline %s: %s.\n", t.Number, printable(t.Damage))
		}
		rows = append(rows, fmt.Sprintf("%s\t%s\t%s\t%d\t%s", t.Number, cluster, restorable, len(t.Snapshots), printable(strings.Join(t.Keys, ","))))
	}
	if err := printColumns(w, rows...); err != nil {
		return err
	}
	if printf(w, "\n%s", notes); l.Default != 0 {
		printf(w, "A plain restore takes the end of timeline %s.\n", l.Default)
	} else {
		printf(w, "A plain restore would refuse: %s.\n", printable(l.NoDefault))
	}
	return nil
}
