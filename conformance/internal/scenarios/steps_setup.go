package scenarios

import (
	"fmt"
	"slices"
	"time"

	"github.com/onsi/ginkgo/v2"

	"github.com/rungkv/rung/conformance/internal/disk"
	"github.com/rungkv/rung/conformance/internal/faults"
	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/internal/load"
)

// heartbeat makes an election take a fraction of a second.
const heartbeat = 25 * time.Millisecond

// clusterSetup creates and starts clusters. The latest becomes the spec's cluster.
type clusterSetup struct {
	*scope
	load     *workload
	versions *versionSteps
	// created counts the clusters, to give each its own directory.
	created int
}

// create prepares a cluster on a release, and starts nothing.
func (s *clusterSetup) create(release cluster.Release, options ...option) *cluster.Cluster {
	ginkgo.GinkgoHelper()
	s.created++
	config := cluster.Config{
		Dir:       fmt.Sprintf("%s/cluster%d", s.dir, s.created),
		Members:   slices.Repeat([]cluster.Settings{s.settings(release)}, 3),
		Heartbeat: heartbeat,
	}
	for _, apply := range options {
		apply(&config)
	}
	s.cluster = got(cluster.New(config))
	ginkgo.DeferCleanup(s.cluster.Close)
	return s.cluster
}

// start creates a cluster and waits until it has settled on the release.
func (s *clusterSetup) start(release cluster.Release, options ...option) *cluster.Cluster {
	ginkgo.GinkgoHelper()
	ginkgo.By("starting a cluster on " + string(release))
	must(s.create(release, options...).Start(s.ctx()))
	s.versions.awaitSettled(release)
	return s.cluster
}

// startLoaded is start followed by the default load.
func (s *clusterSetup) startLoaded(release cluster.Release, options ...option) *cluster.Cluster {
	ginkgo.GinkgoHelper()
	s.start(release, options...)
	s.load.start(load.Config{})
	return s.cluster
}

// createSingle prepares a cluster of one on the newest release, and starts nothing.
func (s *clusterSetup) createSingle(options ...option) *cluster.Member {
	ginkgo.GinkgoHelper()
	return s.create(s.newest(), append([]option{withSize(1)}, options...)...).Members()[0]
}

// startSingle starts a cluster of one on the newest release.
func (s *clusterSetup) startSingle(options ...option) *cluster.Member {
	ginkgo.GinkgoHelper()
	return s.start(s.newest(), append([]option{withSize(1)}, options...)...).Members()[0]
}

// startOnDisks is start for members on simulated disks.
func (s *clusterSetup) startOnDisks(release cluster.Release, calls disk.Calls, options ...option) *faults.Disks {
	ginkgo.GinkgoHelper()
	if !disk.Supported() {
		ginkgo.Skip("simulated disks need Linux with seccomp")
	}
	c, disks := s.create(release, options...), &faults.Disks{Calls: calls}
	ginkgo.DeferCleanup(disks.Close)
	must(disks.Attach(c.Members()...))
	must(c.Start(s.ctx()))
	s.versions.awaitSettled(release)
	return disks
}
