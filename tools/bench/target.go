package main

import (
	"fmt"
	"io"
	"slices"
	"strings"
)

// etcdMargin is how many times etcd's figure [nearEtcd] allows.
const etcdMargin = 1.5

// target is an upper limit on one of an overload's figures.
type target struct {
	figure string
	limit  float64
	kind   targetKind
}

type targetKind int

const (
	fixed targetKind = iota
	timesSize
	timesEtcd
)

// atMost is a limit that holds at every size.
func atMost(figure string, limit float64) target { return target{figure, limit, fixed} }

// atMostPerSize is a limit that grows with the size, as the work does.
func atMostPerSize(figure string, limit float64) target { return target{figure, limit, timesSize} }

// nearEtcd limits a figure by etcd's in the same run.
func nearEtcd(figure string) target { return target{figure, etcdMargin, timesEtcd} }

// verdicts says, for each overload and combination, whether the targets hold.
type verdicts struct {
	systems []string
	rows    []string
	// notes say why runs did not finish.
	notes  []string
	missed int
}

func (v *verdicts) note(run string, err error) {
	reason, _, _ := strings.Cut(err.Error(), "\n")
	v.notes = append(v.notes, fmt.Sprintf("- %s: %s", run, reason))
}

// judge adds the row of an overload whose rounds are over.
func (v *verdicts) judge(o overload, size int, results *table) {
	v.systems = slices.DeleteFunc(slices.Clone(results.systems), func(s string) bool { return s == control })
	cells := []string{o.title(size)}
	for _, system := range v.systems {
		misses, compared := o.misses(size, system, results)
		switch {
		case len(misses) > 0:
			v.missed++
			cells = append(cells, "**misses**: "+strings.Join(misses, "; "))
		case !compared:
			cells = append(cells, "not compared with etcd")
		default:
			cells = append(cells, "holds")
		}
	}
	v.rows = append(v.rows, "| "+strings.Join(cells, " | ")+" |")
}

// misses lists the targets that a system has missed. compared is false if a
// target needs a figure of etcd's, and etcd was left out or never finished.
func (o overload) misses(size int, system string, results *table) (misses []string, compared bool) {
	compared = true
	for _, t := range append([]target{atMost(unfinished, 0), atMost(failures, 0)}, o.targets...) {
		f := o.figure(size, t.figure)
		value, measured := results.summary(f, system)
		if !measured {
			if len(misses) == 0 {
				misses = append(misses, t.figure+": not measured")
			}
			continue
		}
		limit := t.limit
		switch t.kind {
		case fixed:
		case timesSize:
			limit *= float64(size)
		case timesEtcd:
			base, known := results.summary(f, control)
			if !known {
				compared = false
				continue
			}
			limit *= base
		}
		if value > limit {
			misses = append(misses, fmt.Sprintf("%s: %s > %s", t.figure, number(value), number(limit)))
		}
	}
	return misses, compared
}

// print returns an error if any target was missed.
func (v *verdicts) print(w io.Writer) error {
	lines := []string{"", "| Targets | " + strings.Join(v.systems, " | ") + " |", strings.Repeat("|---", len(v.systems)+1) + "|"}
	_, _ = fmt.Fprintln(w, strings.Join(slices.Concat(lines, v.rows, []string{""}, v.notes), "\n"))
	if v.missed > 0 {
		return fmt.Errorf("%d of the verdicts are misses", v.missed)
	}
	return nil
}
