package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"github.com/rungkv/rung/conformance/cluster"
	"github.com/rungkv/rung/conformance/scenarios"
)

// stamp is the variable that makes a server one release.
const stamp = "github.com/rungkv/rung/modules/server/internal/release.stamp"

// TestScenarios builds this server as each release, and takes clusters of it
// through upgrades, rollbacks, downgrades and faults.
func TestScenarios(t *testing.T) {
	binaries := t.TempDir()
	for _, release := range []string{"3.4", "3.5", "3.6", "3.7"} {
		build := exec.CommandContext(t.Context(), "go", "build", "-tags=failpoints",
			"-ldflags=-s -w -X "+stamp+"="+release, "-o", filepath.Join(binaries, release, "rung"), ".")
		build.Stderr = os.Stderr
		if err := build.Run(); err != nil {
			t.Fatalf("building release %s: %v", release, err)
		}
	}
	scenarios.Register(scenarios.Subject{Name: "example", Binaries: cluster.Binaries(binaries), Backend: "example"})

	config, reporter := ginkgo.GinkgoConfiguration()
	if config.LabelFilter == "" && len(config.FocusStrings) == 0 {
		config.LabelFilter = scenarios.Quick + " && /-to-/" // those that mix releases
	}
	config.FailOnEmpty = true
	reporter.SilenceSkips = true
	gomega.RegisterFailHandler(ginkgo.Fail)
	ginkgo.RunSpecs(t, "Example backend", config, reporter)
}
