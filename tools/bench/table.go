package main

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
)

// control is the system to which the others are compared.
const control = "etcd"

// summary says how the rounds of a figure become one number.
type summary int

const (
	median summary = iota
	total
	worst
)

// figure is a row of the results. Its name ends with its unit.
type figure struct {
	name    string
	summary summary
}

// table holds every round's value, in the order of first appearance.
type table struct {
	figures []figure
	systems []string
	values  map[figure]map[string][]float64
}

func (t *table) add(f figure, system string, value float64) {
	if t.values == nil {
		t.values = map[figure]map[string][]float64{}
	}
	if t.values[f] == nil {
		t.figures, t.values[f] = append(t.figures, f), map[string][]float64{}
	}
	if !slices.Contains(t.systems, system) {
		t.systems = append(t.systems, system)
	}
	t.values[f][system] = append(t.values[f][system], value)
}

func (t *table) print(w io.Writer) {
	if len(t.figures) == 0 {
		return
	}
	lines := []string{"| | " + strings.Join(t.systems, " | ") + " |", "|---" + strings.Repeat("|---:", len(t.systems)) + "|"}
	for _, f := range t.figures {
		cells := []string{f.name}
		for _, system := range t.systems {
			cells = append(cells, t.cell(f, system))
		}
		lines = append(lines, "| "+strings.Join(cells, " | ")+" |")
	}
	_, _ = fmt.Fprintln(w, strings.Join(lines, "\n"))
}

// summary returns a system's rounds of a figure as one number, if it has any.
func (t *table) summary(f figure, system string) (value float64, measured bool) {
	values := t.values[f][system]
	if len(values) == 0 {
		return 0, false
	}
	return f.summary.of(values), true
}

// ratios returns a system's figure over etcd's, in each round that has both.
func (t *table) ratios(f figure, system string) (ratios []float64) {
	values, base := t.values[f][system], t.values[f][control]
	for round := range min(len(values), len(base)) {
		if base[round] > 0 {
			ratios = append(ratios, values[round]/base[round])
		}
	}
	return ratios
}

// cell gives the summary of the rounds. A median has its spread, or if there are ratios to
// etcd, their median and spread.
func (t *table) cell(f figure, system string) string {
	value, measured := t.summary(f, system)
	switch ratios := t.ratios(f, system); {
	case !measured:
		return "-"
	case f.summary != median:
		return number(value)
	case system == control || len(ratios) == 0:
		return number(value) + spread(t.values[f][system])
	default:
		return fmt.Sprintf("%s, **%#.3g×**%s", number(value), median.of(ratios), spread(ratios))
	}
}

// spread gives half the range of several values, as a share of their median.
func spread(values []float64) string {
	middle := median.of(values)
	if len(values) == 1 || middle <= 0 {
		return ""
	}
	return fmt.Sprintf(" ±%.0f%%", 50*(slices.Max(values)-slices.Min(values))/middle)
}

func (s summary) of(values []float64) (result float64) {
	sorted := slices.Sorted(slices.Values(values))
	switch s {
	case median:
		result = (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
	case worst:
		result = sorted[len(sorted)-1]
	case total:
		for _, v := range sorted {
			result += v
		}
	}
	return result
}

// number keeps three significant digits, or all those before the point.
func number(v float64) string {
	decimals := 0
	if v != math.Trunc(v) {
		decimals = max(0, 2-int(math.Floor(math.Log10(v))))
	}
	return strconv.FormatFloat(v, 'f', decimals, 64)
}
