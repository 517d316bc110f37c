// Package matrix runs the conformance scenarios on every combination of
// engines. With no label filter and no focus it runs the quick subset; the
// label "all" selects everything. docs/conformance.md lists its variables.
package matrix

import (
	"cmp"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"github.com/rungkv/rung/conformance/internal/report"
	"github.com/rungkv/rung/conformance/internal/scenarios"
	"github.com/rungkv/rung/internal/cluster"
)

// combinations pairs each engine with the next of its kind, for the specs that need two.
var combinations = func() (all []scenarios.Subject) {
	backends, modules := cluster.Backends(), cluster.ConsensusModules()
	for i, backend := range backends {
		for j, module := range modules {
			all = append(all, scenarios.Subject{
				Backend: backend, OtherBackend: backends[(i+1)%len(backends)],
				Consensus: module, OtherConsensus: modules[(j+1)%len(modules)],
			})
		}
	}
	return all
}()

var reports = path("RUNG_REPORTS", "reports")

var _ = ginkgo.ReportAfterSuite("reports", func(run ginkgo.Report) {
	gomega.Expect(report.Write(reports, run)).To(gomega.Succeed())
})

func TestMatrix(t *testing.T) {
	if testing.Short() {
		t.Skip("the matrix starts real clusters")
	}
	etcd := cluster.Binaries(path("RUNG_CONTROL", "bin/control"))
	for i, subject := range combinations {
		subject.EtcdBinaries = etcd
		subject.Seeds = seeds(t, i)
		subject.Name = subject.Backend + "+" + subject.Consensus
		subject.Binaries = cluster.Binaries(path("RUNG_BINARIES", "bin/test"))
		subject.Earlier = cluster.Binaries(path("RUNG_EARLIER", ""))
		subject.Rungctl = path("RUNG_CTL", "bin/rungctl")
		subject.MinIO, subject.Rclone = path("RUNG_MINIO", ""), path("RUNG_RCLONE", "")
		subject.Reports = reports
		scenarios.Register(subject)
	}
	if len(etcd.Releases()) > 0 {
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

// seeds returns a combination's share of the RUNG_PLANS seeds from RUNG_SEED on.
// A seed always falls to the same combination.
func seeds(t *testing.T, combination int) (share []uint64) {
	number := func(variable string) uint64 {
		n, err := strconv.ParseUint(cmp.Or(os.Getenv(variable), "0"), 10, 63)
		if err != nil {
			t.Fatalf("%s must be a whole number: %v", variable, err)
		}
		return n
	}
	first := number("RUNG_SEED")
	for i := range number("RUNG_PLANS") {
		if seed := first + i; seed%uint64(len(combinations)) == uint64(combination) {
			share = append(share, seed)
		}
	}
	return share
}
