// Package verdict judges a backend or a consensus module with one call:
//
//	func TestRung(t *testing.T) { verdict.Backend(t, mine.Driver{}) }
//
// The call runs the module's contract. If that holds, it builds a server of every
// release, and takes clusters of them through upgrades, rollbacks, downgrades and
// random faults, with each of Rung's own engines of the other kind. It prints a table,
// and fails the test with each broken rule and the operations that show it.
//
// Each part runs in a new process of the test binary, and each server is that binary
// built as one release. So the test must do nothing before the call but make its
// driver, the same each time. It needs the go command, sh, and a few minutes.
//
// Flags such as -ginkgo.seed=N, -ginkgo.focus=TEXT and -ginkgo.fail-fast are passed on.
// Failed scenarios keep their logs under "reports".
package verdict

import (
	"flag"
	"os"
	"slices"
	"sync"
	"testing"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"github.com/rungkv/rung/conformance/backendsuite"
	"github.com/rungkv/rung/conformance/consensussuite"
	"github.com/rungkv/rung/conformance/internal/engines"
	"github.com/rungkv/rung/conformance/internal/scenarios"
	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server"
)

// The environment of the processes that a verdict starts.
const (
	// partVariable is contractPart, serverPart, or the name of a partner.
	partVariable     = "RUNG_VERDICT_PART"
	binariesVariable = "RUNG_VERDICT_BINARIES"

	contractPart = "(contract)"
	serverPart   = "(server)"
)

// planSeeds are run besides the plan that is in the quick scenarios.
var planSeeds = []uint64{2, 3}

// Backend judges a storage engine.
func Backend(t *testing.T, driver backend.Driver) {
	t.Helper()
	others := slices.DeleteFunc(engines.Backends(), func(other backend.Driver) bool { return other.Name() == driver.Name() })
	m := module{
		name:     string(driver.Name()),
		contract: func() { backendsuite.Run(t, driver) },
		linked:   server.Engines{Backends: append(others, driver), Consensus: engines.ConsensusModules()},
	}
	for _, partner := range cluster.ConsensusModules() {
		m.subjects = append(m.subjects, scenarios.Subject{Name: partner, Backend: m.name, Consensus: partner, OtherBackend: string(others[0].Name())})
	}
	m.judge(t)
}

// Consensus judges a consensus module.
func Consensus(t *testing.T, driver consensus.Driver) {
	t.Helper()
	others := slices.DeleteFunc(engines.ConsensusModules(), func(other consensus.Driver) bool { return other.Name() == driver.Name() })
	m := module{
		name:     string(driver.Name()),
		contract: func() { consensussuite.Run(t, driver) },
		linked:   server.Engines{Backends: engines.Backends(), Consensus: append(others, driver)},
	}
	for _, partner := range cluster.Backends() {
		m.subjects = append(m.subjects, scenarios.Subject{Name: partner, Backend: partner, Consensus: m.name})
	}
	m.judge(t)
}

// module is what a verdict needs of either kind.
type module struct {
	name     string
	contract func()
	linked   server.Engines
	// subjects are named after their partners.
	subjects []scenarios.Subject
}

func (m module) judge(t *testing.T) {
	t.Helper()
	switch part := os.Getenv(partVariable); part {
	case "":
		m.conduct(t)
	case contractPart:
		m.contract()
	case serverPart:
		os.Args = append([]string{"rung"}, flag.Args()...)
		server.Main(m.linked)
	default:
		i := slices.IndexFunc(m.subjects, func(s scenarios.Subject) bool { return s.Name == part })
		runScenarios(t, m.subjects[i])
	}
}

// conduct starts the parts, and reports on them.
func (m module) conduct(t *testing.T) {
	t.Helper()
	runs := []run{start(t, contractPart, "")}
	if runs[0].failed() {
		for _, subject := range m.subjects {
			runs = append(runs, run{part: subject.Name, unrun: true})
		}
	} else {
		binaries := buildServers(t)
		runs = append(runs, make([]run, len(m.subjects))...)
		var running sync.WaitGroup
		for i, subject := range m.subjects {
			running.Go(func() { runs[1+i] = start(t, subject.Name, binaries) })
		}
		running.Wait()
	}
	report(t, m.name, runs)
}

func runScenarios(t *testing.T, subject scenarios.Subject) {
	subject.Binaries, subject.Seeds = cluster.Binaries(os.Getenv(binariesVariable)), planSeeds
	scenarios.Register(subject)
	config, reporter := ginkgo.GinkgoConfiguration()
	if config.LabelFilter == "" && len(config.FocusStrings) == 0 {
		config.LabelFilter = scenarios.Plans + " || " + scenarios.Quick + " && (/-to-/ || " + scenarios.Faults + ")"
	}
	gomega.RegisterFailHandler(ginkgo.Fail)
	ginkgo.RunSpecs(t, "Scenarios", config, reporter)
}
