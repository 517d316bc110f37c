// Package consensussuite is the contract of [consensus.Driver] as Ginkgo specs.
// One test runs all of it:
//
//	func TestContract(t *testing.T) {
//		consensussuite.Run(t, myraft.Driver{})
//	}
//
// The specs run clusters in one process, on logs that lose unsynced writes in a
// crash and a network that drops, delays and withholds traffic. Whatever a spec
// is about, it also fails if state machines disagree, if a command is applied
// before it is durable, if a term has two leaders or one with unsynced votes, if a read is stale, or if a
// node breaks a rule of the host's interfaces.
//
// Promptness is shown without a stopwatch: the timers that a node must not wait
// for are set to an hour.
package consensussuite

import (
	"fmt"
	"io"
	"math/rand/v2"
	"testing"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"github.com/onsi/gomega/types"

	"github.com/rungkv/rung/conformance/internal/draw"
	"github.com/rungkv/rung/conformance/internal/operations"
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
	{"restarts", restartSpecs},
	{"snapshots", snapshotSpecs},
	{"transfer", transferSpecs},
	{"slow apply", slowApplySpecs},
	{"stopping", stoppingSpecs},
	{"limits", limitSpecs},
}

// Run checks each driver against the contract. Their names must differ. It runs
// a Ginkgo suite, so a test binary may call it only once. Sizes and faults are drawn from
// -ginkgo.seed. With RUNG_CONTRACT_ROUNDS=N in the environment, each spec runs N times.
func Run(t *testing.T, drivers ...consensus.Driver) {
	t.Helper()
	for _, driver := range drivers {
		name := string(driver.Name())
		for _, part := range contract {
			ginkgo.Describe(name+" "+part.name+":", ginkgo.Label(name), func() {
				for _, s := range part.specs {
					for round, suffix := range draw.Rounds(t) {
						ginkgo.It(s.name+suffix, func() {
							s.run(ginkgo.Fail, driver, ginkgo.GinkgoWriter, uint64(ginkgo.GinkgoRandomSeed()), uint64(round))
						})
					}
				}
			})
		}
	}
	ginkgo.RunSpecs(t, "Consensus contract")
}

// run runs the spec on a cluster of its own. fail must panic.
func (s spec) run(fail types.GomegaFailHandler, driver consensus.Driver, logs io.Writer, seed, round uint64) {
	done := new(operations.Log)
	c := newCluster(gomega.NewGomega(func(message string, skip ...int) {
		done.Explaining(fail)(fmt.Sprintf("%s\nThe seed was %d.", message, seed), 1+append(skip, 0)[0])
	}), driver, logs)
	c.done, c.random = done, rand.New(rand.NewPCG(seed, round))
	defer c.close()
	s.body(c)
	c.close()
	c.Expect(c.checker.err()).To(gomega.Succeed())
}
