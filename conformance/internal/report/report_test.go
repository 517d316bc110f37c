package report_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/onsi/ginkgo/v2/types"

	"github.com/rungkv/rung/conformance/internal/report"
)

func TestWrite(t *testing.T) {
	spec := func(subject, text string, state types.SpecState) types.SpecReport {
		return types.SpecReport{
			ContainerHierarchyTexts: []string{subject, "versions:"},
			LeafNodeType:            types.NodeTypeIt, LeafNodeText: text, State: state, RunTime: time.Second,
		}
	}
	dir := t.TempDir()
	err := report.Write(dir, types.Report{
		SuiteDescription: "Conformance",
		SuiteConfig:      types.SuiteConfig{RandomSeed: 7},
		RunTime:          3 * time.Second,
		SpecReports: types.SpecReports{
			spec("b", "up", types.SpecStateTimedout),
			spec("a", "up", types.SpecStatePassed),
			spec("a", "down", types.SpecStatePassed),
			spec("a", "filtered out", types.SpecStateSkipped),
		},
	})
	if err != nil {
		t.Fatal(err)
	}

	const want = `# Conformance

2 passed, 1 failed, 0 skipped in 3s, with seed 7.

| Scenario       | a         | b        |
| -------------- | --------- | -------- |
| versions: down | pass 1.0s | -        |
| versions: up   | pass 1.0s | **FAIL** |
`
	if grid, _ := os.ReadFile(filepath.Join(dir, "grid.md")); string(grid) != want {
		t.Errorf("got:\n%s\nwant:\n%s", grid, want)
	}
	if junit, _ := os.ReadFile(filepath.Join(dir, "junit.xml")); strings.Count(string(junit), "<testcase ") != 3 {
		t.Errorf("want three test cases in:\n%s", junit)
	}
}
