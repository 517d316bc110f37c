package scenarios

import (
	"slices"

	"github.com/onsi/ginkgo/v2"

	"github.com/rungkv/rung/internal/cluster"
)

// versionChangeSpecs check that every change of version is safe, visible and reversible.
// They need rungctl and the releases whose differences they know.
func (s *suite) versionChangeSpecs() {
	for _, release := range []cluster.Release{v34, v35, v36, v37, v37100, v37200} {
		if s.Rungctl == "" || !slices.Contains(s.releases, release) {
			return
		}
	}
	ginkgo.Describe("catalogue:", s.catalogueSpecs)
	ginkgo.Describe("two releases in a series:", s.seriesSpecs)
	ginkgo.Describe("a busy cluster:", s.busyRoundTripSpecs)
	ginkgo.Describe("corruption:", s.corruptionSpecs)
	ginkgo.Describe("members:", s.memberSpecs)
	ginkgo.Describe("joining:", s.joinSpecs)
	ginkgo.Describe("hold:", s.holdSpecs)
	ginkgo.Describe("status:", s.statusSpecs)
	ginkgo.Describe("downgrade:", s.downgradeSpecs)
	ginkgo.Describe("killed leader:", s.killedLeaderSpecs)
	ginkgo.Describe("mixed releases:", s.mixedSpecs)
	ginkgo.Describe("offline:", s.offlineSpecs)
	ginkgo.Describe("lost quorum:", s.lostQuorumSpecs)
	ginkgo.Describe("backend change:", s.conversionSpecs)
	ginkgo.Describe("guides:", s.guideSpecs)
	ginkgo.Describe("guides:", s.recoveryGuideSpecs)
}
