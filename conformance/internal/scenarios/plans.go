package scenarios

import (
	"fmt"
	"slices"

	"github.com/onsi/ginkgo/v2"

	"github.com/rungkv/rung/conformance/internal/disk"
	"github.com/rungkv/rung/conformance/internal/faults"
	"github.com/rungkv/rung/internal/cluster"
)

// Plans labels the random fault plans of [Subject.Seeds].
const Plans = "plans"

// Faults labels every random fault plan.
const Faults = "faults"

// quickSeeds run on every change.
var quickSeeds = []uint64{1}

// mixedSeeds run in the long matrix, on a mix of this build and the earlier one.
var mixedSeeds = []uint64{2, 3, 4, 5, 6, 7}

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
	s.lossSpecs()
	for _, seed := range quickSeeds {
		s.planSpec(seed, "", "", tags(Quick))
	}
	for _, kept := range regressionSeeds {
		s.planSpec(kept.seed, "", ", in which "+kept.found, tags("regression"))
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
	builds := faults.Builds{Current: s.Binaries, Earlier: earlier, Seed: seed}
	if earlier != "" {
		remark = ", mixed with the earlier build" + remark
	}
	s.spec(fmt.Sprintf("survives the plan of seed %d%s", seed, remark), append(labels, Faults), func(f *fixture) {
		plan := faults.Generate(seed, s.releases)
		ginkgo.AddReportEntry("Plan", fmt.Sprintf("%s\n  then %s", plan, plan.Loss()), ginkgo.ReportEntryVisibilityFailureOrVerbose)
		f.seed = seed
		withBuilds := func(c *cluster.Config) {
			for i := range c.Members {
				m := &c.Members[i]
				m.Name = fmt.Sprint("m", i+1)
				m.Binary = got(builds.For(m.Name, plan.Start))
			}
		}
		disks := f.setup.startOnDisks(plan.Start, disk.Syncs, withSize(plan.Members), withBuilds, withFlags(plan.Flags()...), withProxies)
		f.load.start(smallValues)
		runner := &faults.Runner{
			Cluster: f.cluster, Builds: builds, Load: f.load.Load, Disks: disks, Seed: seed,
			Logf: func(format string, args ...any) { ginkgo.GinkgoWriter.Printf(format+"\n", args...) },
		}
		for _, step := range plan.Steps {
			ginkgo.By(step.String())
			must(runner.Do(f.ctx(), step))
			f.load.awaitTraffic()
		}
		recoverFromLoss(f, runner, plan.Loss())

		ginkgo.By("going to the newest release, and then to the oldest")
		f.members.replace(s.newest(), slices.DeleteFunc(f.leaderLast(), func(m *cluster.Member) bool { return m.Binary == f.binary(s.newest()) })...)
		f.versions.awaitSettled(s.newest())
		f.versions.downgrade(s.oldest())
		f.check.finish()
	})
}
