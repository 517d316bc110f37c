// Package matrix runs the conformance scenarios on every combination of
// engines. With no label filter and no focus it runs the quick subset; the
// label "all" selects everything. docs/conformance.md lists its variables.
package matrix

import (
	"cmp"
	"os"
	"path/filepath"
	"testing"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"github.com/rungkv/rung/conformance/cluster"
	"github.com/rungkv/rung/conformance/report"
	"github.com/rungkv/rung/conformance/scenarios"
)

var combinations = []scenarios.Subject{
	{Backend: "bbolt", Consensus: "etcdraft", OtherBackend: "pebble"},
	{Backend: "bbolt", Consensus: "hashiraft", OtherBackend: "pebble"},
	{Backend: "pebble", Consensus: "etcdraft", OtherBackend: "bbolt"},
	{Backend: "pebble", Consensus: "hashiraft", OtherBackend: "bbolt"},
}

var reports = path("RUNG_REPORTS", "reports")

var _ = ginkgo.ReportAfterSuite("reports", func(run ginkgo.Report) {
	gomega.Expect(report.Write(reports, run)).To(gomega.Succeed())
})

func TestMatrix(t *testing.T) {
	if testing.Short() {
		t.Skip("the matrix starts real clusters")
	}
	for _, subject := range combinations {
		subject.Name = subject.Backend + "+" + subject.Consensus
		subject.Binaries = cluster.Binaries(path("RUNG_BINARIES", "bin/test"))
		subject.Earlier = cluster.Binaries(path("RUNG_EARLIER", ""))
		subject.Rungctl = path("RUNG_CTL", "bin/rungctl")
		subject.Reports = reports
		scenarios.Register(subject)
	}
	if etcd := cluster.Binaries(path("RUNG_CONTROL", "bin/control")); len(etcd.Releases()) > 0 {
		scenarios.Register(scenarios.Subject{Name: "real etcd", Binaries: etcd, Control: true, Reports: reports})
	}

	config, reporter := ginkgo.GinkgoConfiguration()
	if config.LabelFilter == "" && len(config.FocusStrings) == 0 && len(config.FocusFiles) == 0 {
		config.LabelFilter = scenarios.Quick + " && !" + scenarios.Control
	}
	config.FailOnEmpty = true
	reporter.SilenceSkips = true
	gomega.RegisterFailHandler(ginkgo.Fail)
	ginkgo.RunSpecs(t, "Rung conformance", ginkgo.Label("all"), config, reporter)
}

// path reads a variable. A relative path starts at the repository's root.
func path(variable, fallback string) string {
	value := cmp.Or(os.Getenv(variable), fallback)
	if value == "" || filepath.IsAbs(value) {
		return value
	}
	here, _ := os.Getwd()
	return filepath.Join(here, "..", "..", value)
}
