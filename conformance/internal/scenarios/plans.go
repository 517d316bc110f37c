package scenarios

import (
	"embed"
	"fmt"
	"strings"

	"github.com/onsi/ginkgo/v2"

	"github.com/rungkv/rung/conformance/internal/disk"
	"github.com/rungkv/rung/conformance/internal/faults"
	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/internal/load"
)

// Plans labels the random fault plans of [Subject.Seeds].
const Plans = "plans"

// Faults labels every random fault plan.
const Faults = "faults"

// quickSeeds run on every change.
var quickSeeds = []uint64{1}

// mixedSeeds run in the long matrix, on a mix of this build and the earlier one.
var mixedSeeds = []uint64{2, 3, 4, 5, 6, 7}

// keptPlans have found a defect in real processes. Each file is named after it.
//
//go:embed plans/*.json
var keptPlans embed.FS

func (s *suite) planSpecs() {
	if len(s.releases) < 2 {
		return
	}
	s.lossSpecs()
	for _, seed := range quickSeeds {
		s.planSpec(seed, "", "", tags(Quick))
	}
	for _, file := range got(keptPlans.ReadDir("plans")) {
		s.keptPlanSpec(file.Name())
	}
	for _, seed := range s.Seeds {
		// Every third seed mixes the builds, which gives each combination its share.
		var earlier cluster.Binaries
		if seed%3 == 0 {
			earlier = s.Earlier
		}
		s.planSpec(seed, earlier, ", on request", tags(Plans))
	}
	if s.Earlier != "" {
		for _, seed := range mixedSeeds {
			s.planSpec(seed, s.Earlier, "", tags(earlierLabel))
		}
	}
}

// planSpec puts some of the members on the earlier binaries, if there are any.
func (s *suite) planSpec(seed uint64, earlier cluster.Binaries, remark string, labels ginkgo.Labels) {
	if earlier != "" {
		remark = ", mixed with the earlier build" + remark
	}
	s.spec(fmt.Sprintf("survives the plan of seed %d%s", seed, remark), append(labels, Faults), func(f *fixture) {
		space := s.space()
		space.Mixed = earlier != ""
		runPlan(f, faults.Generate(seed, space), earlier)
	})
}

// keptPlanSpec runs a kept plan on the subject's engines.
func (s *suite) keptPlanSpec(file string) {
	s.spec("survives the kept plan "+strings.TrimSuffix(file, ".json"), tags("regression", Faults), func(f *fixture) {
		plan := decode[faults.Plan](string(got(keptPlans.ReadFile("plans/" + file))))
		plan.Backend, plan.Consensus = s.Backend, s.Consensus
		runPlan(f, plan, "")
	})
}

// space is what the subject's plans are drawn from.
func (s *suite) space() faults.Space {
	return faults.Space{Releases: s.releases, Backends: []string{s.Backend}, Consensus: []string{s.Consensus}}
}

// runPlan runs a plan on real processes.
func runPlan(f *fixture, plan faults.Plan, earlier cluster.Binaries) {
	ginkgo.GinkgoHelper()
	if !disk.Supported() || !cluster.CanPartition {
		ginkgo.Skip("simulated disks and partitions need Linux with seccomp")
	}
	ginkgo.AddReportEntry("Plan", plan.String(), ginkgo.ReportEntryVisibilityFailureOrVerbose)
	must(faults.Run(f.specContext, faults.World{
		Dir:    f.dir,
		Etcd:   f.EtcdBinaries,
		Builds: faults.Builds{Current: f.Binaries, Earlier: earlier, Seed: plan.Seed},
		Logf:   func(format string, args ...any) { ginkgo.GinkgoWriter.Printf(format+"\n", args...) },
		Saw:    func(history *load.History) { f.load.history = history },
	}, plan))
}
