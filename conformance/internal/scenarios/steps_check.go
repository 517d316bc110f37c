package scenarios

import (
	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"github.com/rungkv/rung/internal/check"
)

// checker checks the load's history, and that the members hold the same data.
type checker struct {
	*scope
	load *workload
}

// finish ends the load, checks its history, and checks that the members agree.
func (c *checker) finish() {
	ginkgo.GinkgoHelper()
	ginkgo.By("checking the history and the members' agreement")
	if c.load.running() {
		var err error
		c.load.history, err = c.load.Stop(c.ctx())
		must(err)
		ginkgo.GinkgoWriter.Println(c.load.history.Summary())
		must(check.History(c.load.history))
	}
	must(check.Agreement(c.ctx(), c.cluster))
}

// finishPlanned is finish for a spec in which every stop was planned and left
// a quorum. No request may have failed, which etcd does not promise.
func (c *checker) finishPlanned() {
	ginkgo.GinkgoHelper()
	c.finish()
	if !c.Control {
		must(check.NoFailures(c.load.history))
	}
}

// state returns what all members hold. Writes must be paused.
func (c *checker) state() check.View {
	ginkgo.GinkgoHelper()
	must(c.cluster.AwaitReady(c.ctx()))
	must(check.Agreement(c.ctx(), c.cluster))
	return got(check.Observe(c.ctx(), c.cluster.Running()[0]))
}

// expectState checks that no key, revision, lease, member or hash has changed.
func (c *checker) expectState(before check.View) {
	ginkgo.GinkgoHelper()
	before.Member = "the earlier state"
	must(check.SameViews([]check.View{before, c.state()}))
}

// expectRecovered is expectContents after a restore or a forced cluster, whose revision
// has jumped.
func (c *checker) expectRecovered(want check.View) {
	ginkgo.GinkgoHelper()
	jumped := c.state().Revision
	gomega.Expect(jumped).To(gomega.BeNumerically(">", want.Revision))
	want.Revision = jumped
	c.expectContents(want)
}

// expectContents checks that every member has the view's revision, keys and leases.
func (c *checker) expectContents(want check.View) {
	ginkgo.GinkgoHelper()
	c.finish()
	have := got(check.Observe(c.ctx(), c.cluster.Members()[0]))
	gomega.Expect(have.Revision).To(gomega.Equal(want.Revision))
	gomega.Expect(have.Keys).To(gomega.Equal(want.Keys))
	gomega.Expect(have.Leases).To(gomega.Equal(want.Leases))
}
