// Package report writes the results of a conformance run.
package report

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/onsi/ginkgo/v2/reporters"
	"github.com/onsi/ginkgo/v2/types"
)

// Write saves junit.xml and grid.md in dir. Call it from ginkgo.ReportAfterSuite.
func Write(dir string, run types.Report) error {
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return err
	}
	run.SpecReports = selected(run)
	return errors.Join(
		reporters.GenerateJUnitReportWithConfig(run, filepath.Join(dir, "junit.xml"), reporters.JunitReportConfig{
			OmitTimelinesForSpecState: types.SpecStatePassed,
			OmitLeafNodeType:          true,
		}),
		os.WriteFile(filepath.Join(dir, "grid.md"), []byte(Grid(run)), 0o600))
}

// selected leaves out the specs that a filter excluded.
func selected(run types.Report) types.SpecReports {
	return slices.DeleteFunc(run.SpecReports.WithLeafNodeType(types.NodeTypeIt), func(spec types.SpecReport) bool {
		return spec.State == types.SpecStateSkipped && spec.Failure.Message == ""
	})
}

// Grid renders a run as a Markdown table that also reads well as plain text.
// A spec's outermost container names its column, and the rest its row.
func Grid(run types.Report) string {
	specs := selected(run)
	cells := map[string]map[string]string{}
	subjects := map[string]bool{}
	for _, spec := range specs {
		texts := append(slices.Clone(spec.ContainerHierarchyTexts), spec.LeafNodeText)
		subject, scenario := texts[0], strings.Join(texts[1:], " ")
		if cells[scenario] == nil {
			cells[scenario] = map[string]string{}
		}
		cells[scenario][subject], subjects[subject] = verdict(spec), true
	}

	columns := slices.Sorted(maps.Keys(subjects))
	rows := [][]string{append([]string{"Scenario"}, columns...)}
	for _, scenario := range slices.Sorted(maps.Keys(cells)) {
		row := []string{scenario}
		for _, subject := range columns {
			row = append(row, cmp.Or(cells[scenario][subject], "-"))
		}
		rows = append(rows, row)
	}
	return fmt.Sprintf("# %s\n\n%d passed, %d failed, %d skipped in %v, with seed %d.\n\n%s", run.SuiteDescription,
		specs.CountWithState(types.SpecStatePassed), specs.CountWithState(types.SpecStateFailureStates),
		specs.CountWithState(types.SpecStateSkipped|types.SpecStatePending),
		run.RunTime.Round(time.Second), run.SuiteConfig.RandomSeed, table(rows))
}

func verdict(spec types.SpecReport) string {
	switch {
	case spec.Failed():
		return "**FAIL**"
	case spec.State == types.SpecStatePassed:
		return fmt.Sprintf("pass %.1fs", spec.RunTime.Seconds())
	default:
		return "skipped"
	}
}

// table aligns rows, of which the first is the heading.
func table(rows [][]string) string {
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], len(cell))
		}
	}
	rule := make([]string, len(widths))
	for i, width := range widths {
		rule[i] = strings.Repeat("-", width)
	}
	var text []byte
	for _, row := range slices.Insert(rows, 1, rule) {
		for i, cell := range row {
			text = fmt.Appendf(text, "| %-*s ", widths[i], cell)
		}
		text = append(text, "|\n"...)
	}
	return string(text)
}
