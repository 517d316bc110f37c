package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/rungkv/rung/conformance/internal/seeds"
)

// total sums up outcomes.
type total struct {
	seeds, failed, operations int
	simulated, cpu            time.Duration
	// speeds has the simulated time over the CPU time of each seed that passed.
	speeds []float64
}

func (t total) plus(u total) total {
	return total{t.seeds + u.seeds, t.failed + u.failed, t.operations + u.operations, t.simulated + u.simulated, t.cpu + u.cpu, append(t.speeds, u.speeds...)}
}

// totals has the total of each combination of engines.
type totals map[string]total

func (t totals) add(o seeds.Outcome) {
	one := total{seeds: 1, operations: o.Operations, simulated: o.Simulated, cpu: o.CPU}
	if o.Failed() {
		one.failed = 1
	} else if o.CPU > 0 {
		one.speeds = []float64{float64(o.Simulated) / float64(o.CPU)}
	}
	name := seeds.Engines{Backend: o.Plan.Backend, Consensus: o.Plan.Consensus}.String()
	t[name] = t[name].plus(one)
}

func (t totals) sum() (all total) {
	for _, one := range t {
		all = all.plus(one)
	}
	return all
}

func (t total) row(name string) string {
	speed := "-"
	if sorted := slices.Sorted(slices.Values(t.speeds)); len(sorted) > 0 {
		n := len(sorted)
		speed = fmt.Sprintf("%.0f (%.0f to %.0f)", sorted[n/2], sorted[n/10], sorted[n*9/10])
	}
	return fmt.Sprintf("%s\t%d\t%d\t%d\t%v\t%v\t%s\n", name, t.seeds, t.failed, t.operations, t.simulated.Round(time.Second), t.cpu.Round(100*time.Millisecond), speed)
}

func (s *search) printTotals() {
	rows := "\nEngines\tSeeds\tFailed\tOperations\tSimulated\tCPU\tTimes real time: median (10th to 90th percentile)\n"
	for _, name := range slices.Sorted(maps.Keys(s.totals)) {
		rows += s.totals[name].row(name)
	}
	table := tabwriter.NewWriter(s.out, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprint(table, rows, s.totals.sum().row("all"))
	_ = table.Flush()
}

func (s *search) printPaths() {
	var missed []string
	s.printf("\n  Seeds  Rare path\n")
	for name, reached := range s.coverage.All() {
		if reached == 0 {
			missed = append(missed, name)
		} else {
			s.printf("%7d  %s\n", reached, name)
		}
	}
	if len(missed) > 0 {
		s.printf("\nNo seed reached: %s.\n", strings.Join(missed, "; "))
	}
}
