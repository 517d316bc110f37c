package schema

import (
	"fmt"
	"slices"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/version"
)

// Action is what a step does to the rows that it changes.
type Action string

// The actions. DropField and DropTable lose information.
const (
	Reencode  Action = "rewrite"
	DropField Action = "drop field"
	DropTable Action = "drop table"
)

// Step is one pass over one table.
type Step struct {
	// Release is the one whose change the step makes or undoes.
	Release version.Version `json:"release"`
	Action  Action          `json:"action"`
	// Subject is "table" or "table.field".
	Subject string `json:"subject"`

	table   backend.Table
	rewrite Rewrite
}

// String gives the step in words.
func (s Step) String() string {
	return fmt.Sprintf("%s %s (%s)", s.Action, s.Subject, s.Release)
}

// Plan lists the steps that take data from one storage version to another.
type Plan struct {
	From, To version.Version
	// Steps is empty when rows of From are valid in To.
	Steps []Step

	cursors backend.Table
}

// Plan returns the steps between two versions, over any number of releases.
func (s *Schema) Plan(from, to version.Version) (Plan, error) {
	for _, v := range []version.Version{from, to} {
		if v.Less(s.base) {
			return Plan{}, fmt.Errorf("schema: version %s is older than the first release, %s", v, s.base)
		}
	}
	p := Plan{From: from, To: to, cursors: s.cursors}
	down := to.Less(from)
	for _, t := range s.tables {
		if down {
			p.Steps = append(p.Steps, t.stepsDown(from, to)...)
		} else {
			p.Steps = append(p.Steps, t.stepsUp(from, to)...)
		}
	}
	slices.SortStableFunc(p.Steps, func(a, b Step) int { return a.Release.Compare(b.Release) })
	if down {
		slices.Reverse(p.Steps)
	}
	return p, nil
}

// within reports whether low < v <= high.
func within(v, low, high version.Version) bool { return low.Less(v) && !high.Less(v) }

func (t Table) stepsUp(from, to version.Version) []Step {
	var steps []Step
	for _, f := range t.Fields {
		if f.Up != nil && within(f.Since, from, to) {
			steps = append(steps, t.step(f, Reencode, f.Up))
		}
	}
	return steps
}

func (t Table) stepsDown(from, to version.Version) []Step {
	if within(t.Since, to, from) {
		return []Step{{Release: t.Since, Action: DropTable, Subject: t.Name, table: t.ID}}
	}
	var steps []Step
	for _, f := range t.Fields {
		switch {
		case !within(f.Since, to, from):
		case f.Lossy:
			steps = append(steps, t.step(f, DropField, f.Down))
		default:
			steps = append(steps, t.step(f, Reencode, f.Down))
		}
	}
	return steps
}

func (t Table) step(f Field, action Action, rewrite Rewrite) Step {
	return Step{Release: f.Since, Action: action, Subject: t.Name + "." + f.Name, table: t.ID, rewrite: rewrite}
}

// apply returns what the step makes of a row. A dropped row has no value.
func (s Step) apply(key, value []byte) (rewritten []byte, changed bool, err error) {
	if s.Action == DropTable {
		return nil, true, nil
	}
	rewritten, changed, err = s.rewrite(key, value)
	if err != nil {
		return nil, false, fmt.Errorf("%s: row %x: %w", s, key, err)
	}
	return rewritten, changed, nil
}
