package scenarios

import (
	"fmt"
	"slices"

	"github.com/onsi/ginkgo/v2"

	"github.com/rungkv/rung/conformance/cluster"
	"github.com/rungkv/rung/conformance/internal/disk"
	"github.com/rungkv/rung/conformance/internal/faults"
)

// Plans labels the random fault plans of [Subject.Seeds].
const Plans = "plans"

// quickSeeds run on every change.
var quickSeeds = []uint64{1}

// regressionSeeds is where a seed is kept once it has found a defect.
var regressionSeeds = []struct {
	seed  uint64
	found string
}{
	{143, "Pebble panicked on a full disk while a joiner created it"},
}

func (s *suite) planSpecs() {
	if len(s.releases) < 2 {
		return
	}
	for _, seed := range quickSeeds {
		s.planSpec(seed, "", tags(Quick))
	}
	for _, kept := range regressionSeeds {
		s.planSpec(kept.seed, ", in which "+kept.found, tags("regression"))
	}
	for _, seed := range s.Seeds {
		s.planSpec(seed, ", on request", tags(Plans))
	}
}

func (s *suite) planSpec(seed uint64, remark string, labels ginkgo.Labels) {
	s.spec(fmt.Sprintf("survives the plan of seed %d%s", seed, remark), labels, func(w *world) {
		plan := faults.Generate(seed, s.releases)
		ginkgo.AddReportEntry("Plan", plan.String(), ginkgo.ReportEntryVisibilityFailureOrVerbose)
		w.seed = seed
		disks := w.startOnDisks(plan.Start, disk.Syncs, withSize(plan.Members), withFlags(plan.Flags()...), withProxies)
		w.startLoad(light)
		runner := &faults.Runner{
			Cluster: w.cluster, Binaries: s.Binaries, Load: w.load, Disks: disks, Seed: seed,
			Logf: func(format string, args ...any) { ginkgo.GinkgoWriter.Printf(format+"\n", args...) },
		}
		for _, step := range plan.Steps {
			ginkgo.By(step.String())
			must(runner.Do(w.step(), step))
			w.traffic()
		}

		ginkgo.By("going to the newest release, and then to the oldest")
		w.replace(s.newest(), slices.DeleteFunc(w.leaderLast(), func(m *cluster.Member) bool { return m.Binary == w.binary(s.newest()) })...)
		w.awaitSettled(s.newest())
		w.downgrade(s.oldest())
		w.finish()
	})
}
