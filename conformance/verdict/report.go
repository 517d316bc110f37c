package verdict

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"text/tabwriter"

	"github.com/onsi/ginkgo/v2/types"

	"github.com/rungkv/rung/conformance/internal/scenarios"
)

// shownOutput is how much is shown of a process that died.
const shownOutput = 4000

// row counts the specs on one subject.
type row struct {
	name                    string
	passed, failed, skipped int
}

func (r row) result() string {
	switch {
	case r.failed > 0:
		return "FAIL"
	case r.passed == 0:
		return "not run"
	case r.skipped > 0:
		return "partly run"
	}
	return "ok"
}

func (r run) title() string {
	if r.part == contractPart {
		return "contract"
	}
	return "with " + r.part
}

func (r run) subjectOf(spec types.SpecReport, module string) string {
	switch labels := spec.Labels(); {
	case r.part == contractPart:
		return strings.TrimSuffix(strings.TrimPrefix(spec.ContainerHierarchyTexts[0], module+" "), ":")
	case slices.Contains(labels, scenarios.Faults):
		return "fault plans"
	}
	return "mixed versions"
}

func (r run) rows(module string) (rows []row) {
	for _, spec := range r.specs {
		// A spec that skips itself says why. The others were not selected.
		if spec.State == types.SpecStateSkipped && spec.Failure.Message == "" {
			continue
		}
		name := r.title() + ": " + r.subjectOf(spec, module)
		i := slices.IndexFunc(rows, func(other row) bool { return other.name == name })
		if i < 0 {
			i, rows = len(rows), append(rows, row{name: name})
		}
		switch {
		case spec.Failed():
			rows[i].failed++
		case spec.State == types.SpecStatePassed:
			rows[i].passed++
		default:
			rows[i].skipped++
		}
	}
	slices.SortFunc(rows, func(a, b row) int { return strings.Compare(a.name, b.name) })
	if r.failed() && r.specs.CountWithState(types.SpecStateFailureStates) == 0 {
		return append(rows, row{name: r.title(), failed: 1})
	}
	if len(rows) == 0 {
		return []row{{name: r.title()}}
	}
	return rows
}

// report prints the table, and fails the test for each broken rule.
func report(t *testing.T, module string, runs []run) {
	t.Helper()
	table, passed := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0), 0
	_, _ = fmt.Fprintf(table, "Verdict on %s\tPassed\tFailed\tSkipped\tResult\n", module)
	for _, r := range runs {
		for _, row := range r.rows(module) {
			passed += row.passed
			_, _ = fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%s\n", row.name, row.passed, row.failed, row.skipped, row.result())
		}
	}
	_ = table.Flush() // the test's own result says the rest

	for _, r := range runs {
		failures := r.specs.WithState(types.SpecStateFailureStates)
		for _, spec := range failures {
			t.Errorf("Broken rule (%s, -ginkgo.seed=%d): %s\n%s", r.title(), r.seed, spec.FullText(), evidence(spec))
		}
		if r.failed() && len(failures) == 0 {
			t.Errorf("Broken rule (%s): %v. Its output ends:\n%s", r.title(), r.exit, r.output[max(0, len(r.output)-shownOutput):])
		}
	}
	if passed == 0 && !t.Failed() {
		t.Error("no spec was selected")
	}
}

// evidence gives a spec's failure, the steps of a scenario, and where it kept its logs.
func evidence(spec types.SpecReport) string {
	lines := []string{spec.Failure.Message}
	if spec.Failure.ForwardedPanic != "" {
		lines = append(lines, spec.Failure.ForwardedPanic, spec.Failure.Location.FullStackTrace)
	}
	for _, goroutine := range spec.Failure.ProgressReport.Goroutines {
		for _, call := range goroutine.Stack {
			if goroutine.IsSpecGoroutine {
				lines = append(lines, fmt.Sprintf("waiting in %s at %s:%d", call.Function, call.Filename, call.Line))
			}
		}
	}
	for _, step := range spec.SpecEvents.WithType(types.SpecEventByStart) {
		lines = append(lines, "step: "+step.Message)
	}
	for _, entry := range spec.ReportEntries {
		lines = append(lines, entry.Name+": "+entry.StringRepresentation())
	}
	return strings.Join(lines, "\n")
}
