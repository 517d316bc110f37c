package scenarios

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/onsi/ginkgo/v2"

	"github.com/rungkv/rung/internal/check"
)

var unsafeInFileName = regexp.MustCompile(`[^A-Za-z0-9.]+`)

// saveFailure saves what is needed to understand and repeat a failed spec.
func saveFailure(f *fixture) {
	report := ginkgo.CurrentSpecReport()
	name := unsafeInFileName.ReplaceAllString(report.FullText(), "-")
	dir, _ := filepath.Abs(filepath.Join(f.Reports, "failures", name[:min(len(name), 200)]))
	repeat := repeatCommand(report.FullText())

	files := map[string][]byte{
		"failure.txt": fmt.Appendf(nil, "%s\n\n%s\n%s\n\nRepeat it with:\n%s\n",
			report.FullText(), report.Failure.Location, report.Failure.Message, repeat),
	}
	logs, _ := filepath.Glob(filepath.Join(f.dir, "*", "*.log"))
	for _, log := range logs {
		files[filepath.Base(filepath.Dir(log))+"-"+filepath.Base(log)], _ = os.ReadFile(log)
	}
	if f.load.history != nil {
		files["history.json"], _ = json.Marshal(f.load.history)
		var page bytes.Buffer
		if check.Visualize(f.load.history, &page) == nil && page.Len() > 0 {
			files["linearization.html"] = page.Bytes()
		}
	}

	err := errors.Join(os.RemoveAll(dir), os.MkdirAll(dir, 0o750))
	for file, content := range files {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, file), content, 0o600))
	}
	if err != nil {
		dir = "not saved: " + err.Error()
	}
	ginkgo.AddReportEntry("Evidence", dir)
	ginkgo.AddReportEntry("Repeat with", repeat)
}

// repeatCommand returns a shell command that runs one spec with this run's
// seed and RUNG_ variables.
func repeatCommand(spec string) string {
	dir, _ := os.Getwd()
	words := []string{"cd", quote(dir), "&&"}
	for _, variable := range os.Environ() {
		if name, value, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "RUNG_") {
			words = append(words, name+"="+quote(value))
		}
	}
	return strings.Join(append(words, "go test -count=1 .",
		fmt.Sprintf("-ginkgo.seed=%d", ginkgo.GinkgoRandomSeed()),
		"-ginkgo.focus="+quote(regexp.QuoteMeta(spec)+"$")), " ")
}

func quote(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }
