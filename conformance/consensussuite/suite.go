// Package consensussuite is the contract of [consensus.Driver] as Ginkgo specs.
// The author of a plug-in needs one line in a Ginkgo suite:
//
//	var _ = consensussuite.Describe(myraft.Driver{})
//
// The specs run clusters in one process, on logs that lose unsynced writes in a
// crash and a network that drops, delays and withholds traffic. Whatever a spec
// is about, it also fails if state machines disagree, if a command is applied
// before it is durable, if a term has two leaders, if a read is stale, or if a
// node breaks a rule of the host's interfaces.
//
// Promptness is shown without a stopwatch: the timers that a node must not wait
// for are set to an hour.
package consensussuite

import (
	"fmt"
	"io"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"github.com/rungkv/rung/modules/core/consensus"
)

// spec is one clause of the contract.
type spec struct {
	name string
	body func(c *cluster)
}

type topic struct {
	name  string
	specs []spec
}

var contract = []topic{
	{"replication", replicationSpecs},
	{"reads", readSpecs},
	{"membership", membershipSpecs},
	{"snapshots", snapshotSpecs},
	{"transfer", transferSpecs},
	{"stopping", stoppingSpecs},
}

// Describe adds the contract's specs for driver to the Ginkgo suite. Like
// Ginkgo's own Describe, it returns a value so that it can be called at the top
// level of a file.
func Describe(driver consensus.Driver) bool {
	return ginkgo.Describe(fmt.Sprintf("Consensus %s", driver.Name()), func() {
		for _, t := range contract {
			ginkgo.Describe(t.name, func() {
				for _, s := range t.specs {
					ginkgo.It(s.name, func() { s.run(gomega.NewGomega(ginkgo.Fail), driver, ginkgo.GinkgoWriter) })
				}
			})
		}
	})
}

// run runs the spec on a cluster of its own. A failure of g must panic.
func (s spec) run(g gomega.Gomega, driver consensus.Driver, logs io.Writer) {
	c := newCluster(g, driver, logs)
	defer c.close()
	s.body(c)
	c.close()
	c.Expect(c.referee.verdict()).To(gomega.Succeed())
}
