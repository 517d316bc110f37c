package timeline

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// ErrNotCovered means that the backup has no such revision or time.
var ErrNotCovered = errors.New("the backup does not have that")

// silence is the longest time without a segment in a backup that works.
const silence = Heartbeat + Heartbeat/5

// Target asks for a point: the last state at a revision, the state at a time, or else the end.
type Target struct {
	// Timeline is zero for the newest one that has the point.
	Timeline Number
	Revision int64
	Time     time.Time
	// OrEnd accepts the end for a time that is after it by no more than an idle cluster is silent.
	OrEnd bool
}

func (t Target) isEnd() bool { return t.Revision == 0 && t.Time.IsZero() }

func (t Target) String() string {
	if t.Revision != 0 {
		return fmt.Sprintf("revision %d", t.Revision)
	}
	return FormatTime(t.Time)
}

// FormatTime writes a time as --to-time takes it.
func FormatTime(t time.Time) string { return t.UTC().Format(time.RFC3339Nano) }

// before reports whether the target comes before a segment's end.
func (t Target) before(end Position) bool {
	if t.Revision != 0 {
		return t.Revision < end.Revision || t.Revision == end.Revision && end.Sub > 0
	}
	return !t.Time.IsZero() && t.Time.Before(end.Time)
}

func (t Timeline) has(target Target) bool {
	if target.Revision != 0 {
		return t.Oldest.Revision <= target.Revision && target.Revision <= t.End.Revision
	}
	return !target.Time.Before(t.Oldest.Time) && !target.Time.After(t.End.Time)
}

// remembers reports whether a revision is in the history that the oldest snapshot holds.
func (t Timeline) remembers(revision int64) bool {
	for _, gap := range t.Oldest.Snapshot.Gaps {
		if gap.After < revision && revision < gap.End {
			return false
		}
	}
	return max(t.Oldest.Compacted, 1) <= revision && revision < t.Oldest.Revision
}

// Describe says what can be restored from the timeline.
func (t Timeline) Describe() string {
	name := "timeline " + t.Number.String()
	if !t.Start.IsZero() {
		name += " of cluster " + t.Start.Origin.Cluster.String()
	}
	if !t.Restorable() {
		return name + " has no snapshot"
	}
	return fmt.Sprintf("%s has revisions %d to %d, from %s to %s", name, t.Oldest.Revision, t.End.Revision, FormatTime(t.Oldest.Time), FormatTime(t.End.Time))
}

func describe(all []Timeline) string {
	const most = 8
	var lines []string
	for _, t := range all[max(0, len(all)-most):] {
		line := t.Describe()
		if t.Damage != nil {
			line += fmt.Sprintf(" (%v)", t.Damage)
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, "; ")
}

// choose returns the timeline that a target means. Where a wrong choice would restore another
// cluster or an older state, it makes none.
func choose(all []Timeline, target Target) (Timeline, error) {
	all = slices.DeleteFunc(slices.Clone(all), Timeline.Empty)
	if len(all) == 0 {
		return Timeline{}, fmt.Errorf("%w: there is no timeline at this URL", ErrNotCovered)
	}
	if target.Timeline != 0 {
		i := slices.IndexFunc(all, func(t Timeline) bool { return t.Number == target.Timeline })
		if i < 0 {
			return Timeline{}, fmt.Errorf("%w: there is no timeline %s; %s", ErrNotCovered, target.Timeline, describe(all))
		}
		all = all[i : i+1]
	}
	candidates := covering(all, target)
	if len(candidates) == 0 {
		return Timeline{}, fmt.Errorf("%w: %s is outside it; %s", ErrNotCovered, target, describe(all))
	}
	newest := candidates[len(candidates)-1]
	switch {
	case newest.Damage != nil && !newest.Restorable():
		return Timeline{}, fmt.Errorf("%w. Timeline %s has no snapshot that can be used; `rung backup list` shows the others, and --timeline chooses one", newest.Damage, newest.Number)
	case newest.Damage != nil && target.isEnd() && (target.Timeline == 0 || newest.End.Sequence != newest.Last):
		return Timeline{}, fmt.Errorf("%w. As far as it can be read, %s; --to-revision restores one of those", newest.Damage, newest.Describe())
	case !newest.Restorable():
		return Timeline{}, fmt.Errorf("timeline %s has no snapshot: its first was never finished, or is missing. Choose an earlier one with --timeline; %s", newest.Number, describe(all))
	}
	for _, other := range all {
		if err := newest.disputedBy(other, target.Time); err != nil {
			return Timeline{}, err
		}
	}
	for _, older := range candidates[:len(candidates)-1] {
		switch {
		case older.Outlasts(newest):
			return Timeline{}, twoClusters(older, newest)
		case older.exceeds(newest):
			return Timeline{}, fmt.Errorf("the newest timeline begins before the end of an earlier one, as after a cluster has started again without its data, so choose one with --timeline: %s",
				describe([]Timeline{older, newest}))
		}
	}
	return newest, nil
}

// Rival returns a timeline that a restore would take instead of t, or would ask about.
func (t Timeline) Rival(all []Timeline) (rival Timeline, found bool) {
	for _, other := range all {
		if !other.Empty() && (other.Number > t.Number || other.Number < t.Number && (other.Outlasts(t) || other.exceeds(t))) {
			return other, true
		}
	}
	return rival, false
}

func twoClusters(older, newer Timeline) error {
	return fmt.Errorf("two clusters have written to this URL at the same time, so choose one with --timeline: %s", describe([]Timeline{older, newer}))
}

// disputedBy returns an error if a time could mean another timeline, even one that does not have it.
func (t Timeline) disputedBy(other Timeline, at time.Time) error {
	older, newer := t, other
	if other.Number < t.Number {
		older, newer = other, t
	}
	switch rivals := older.Outlasts(newer); {
	case at.IsZero() || other.Number == t.Number || newer.Start.IsZero():
	case rivals && (other.Number < t.Number || !at.Before(other.Start.Time) && at.Before(other.End.Time.Add(silence))):
		return twoClusters(older, newer)
	case !rivals && !at.Before(newer.Start.Time) && !at.After(older.End.Time):
		return fmt.Errorf("%w for sure: a clock has gone back, and has shown that time twice. Give --to-revision or --timeline: %s", ErrNotCovered, describe([]Timeline{older, newer}))
	}
	return nil
}

// covering returns the timelines that have a target, or if there are none, those that nearly do.
func covering(all []Timeline, target Target) []Timeline {
	if target.isEnd() {
		return all
	}
	for _, fits := range []func(Timeline) bool{
		func(t Timeline) bool { return t.has(target) },
		func(t Timeline) bool { return t.remembers(target.Revision) },
	} {
		if found := slices.DeleteFunc(slices.Clone(all), func(t Timeline) bool { return !t.Restorable() || !fits(t) }); len(found) > 0 {
			return found
		}
	}
	newest := all[len(all)-1]
	if after := target.Time.Sub(newest.End.Time); target.OrEnd && newest.Damage == nil && 0 < after && after < silence {
		return all
	}
	return nil
}
