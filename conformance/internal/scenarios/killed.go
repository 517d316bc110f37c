package scenarios

import (
	"os"
	"path/filepath"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"github.com/rungkv/rung/internal/cluster"
)

// killedCluster is a cluster that a spec kills, and whose directories it then
// recovers with the subject's binaries.
type killedCluster struct {
	f *fixture
	// build runs the cluster until the kill.
	build cluster.Binaries
	// stored holds a copy of each member's backend as it was at the start.
	stored map[*cluster.Member]string
}

// afterKillSpec registers a spec for directories of the subject's build, and
// another for those of the earlier build, if there is one.
func (s *suite) afterKillSpec(text string, labels ginkgo.Labels, body func(*fixture, *killedCluster)) {
	s.spec(text, labels, func(f *fixture) { body(f, &killedCluster{f: f, build: s.Binaries}) })
	if s.Earlier != "" {
		s.spec(text+", on the earlier build's data", tags(earlierLabel), func(f *fixture) { body(f, &killedCluster{f: f, build: s.Earlier}) })
	}
}

// start starts a cluster, and copies its backends before anything is written.
func (k *killedCluster) start(release cluster.Release, options ...option) *cluster.Cluster {
	ginkgo.GinkgoHelper()
	c := k.f.setup.create(release, append(options, func(c *cluster.Config) {
		for i := range c.Members {
			c.Members[i].Binary = got(k.build.Release(release))
		}
	})...)
	must(c.Start(k.f.ctx()))
	k.f.versions.awaitSettled(release)
	must(c.Stop(k.f.ctx()))
	k.copyBackends()
	must(c.Start(k.f.ctx()))
	return c
}

// copyBackends needs every member to be stopped.
func (k *killedCluster) copyBackends() {
	ginkgo.GinkgoHelper()
	k.stored = map[*cluster.Member]string{}
	for _, m := range k.f.cluster.Members() {
		k.stored[m] = got(os.MkdirTemp(k.f.dir, "stored"))
		must(os.CopyFS(k.stored[m], os.DirFS(backendOf(m))))
	}
}

// kill kills every member. The given ones get their copied backends back, as if
// those had synced nothing since, so that only the log holds what followed.
func (k *killedCluster) kill(forgetful ...*cluster.Member) {
	ginkgo.GinkgoHelper()
	ginkgo.By("killing every member")
	k.f.cluster.Kill()
	for _, m := range forgetful {
		backend := backendOf(m)
		must(os.RemoveAll(backend))
		must(os.CopyFS(backend, os.DirFS(k.stored[m])))
	}
}

func backendOf(m *cluster.Member) string {
	ginkgo.GinkgoHelper()
	generations := got(filepath.Glob(m.DataFile("state-*")))
	gomega.Expect(generations).To(gomega.HaveLen(1))
	return generations[0]
}
