// Package backendsuite is the contract of [backend.Driver], as Ginkgo specs. An
// engine that passes it can serve Rung. One test runs all of it:
//
//	func TestContract(t *testing.T) {
//		backendsuite.Run(t, mybackend.Driver{})
//	}
//
// The crash specs start the test binary again, run only the calling test in it,
// and kill it. On Linux they also put a simulated disk under it, which loses power,
// fills up and fails. Package verdict runs this contract and whole clusters.
package backendsuite

import (
	"context"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"github.com/rungkv/rung/conformance/internal/operations"
	"github.com/rungkv/rung/modules/core/backend"
)

// These turn a deadlock into a failure.
const (
	specTimeout    = 2 * time.Minute
	cleanUpTimeout = 30 * time.Second
	grace          = ginkgo.GracePeriod(time.Second)
)

// spec is one clause of the contract.
type spec struct {
	name string
	run  func(*fixture)
}

// contract lists every spec under its topic.
var contract = []struct {
	topic string
	specs []spec
}{
	{"rows", rowSpecs},
	{"cursors", cursorSpecs},
	{"batches and views", isolationSpecs},
	{"files", fileSpecs},
	{"leaks", leakSpecs},
	{"crashes", crashSpecs},
	{"loss of power", powerSpecs},
	{"failing disks", failureSpecs},
}

// Run checks each driver against the contract. Their names must differ. It runs
// a Ginkgo suite, so a test binary may call it only once, from a top-level test.
// Random specs follow -ginkgo.seed.
func Run(t *testing.T, drivers ...backend.Driver) {
	t.Helper()
	serveAsChild(drivers)
	for _, driver := range drivers {
		for _, part := range contract {
			ginkgo.Describe(string(driver.Name())+" "+part.topic+":", ginkgo.Label(string(driver.Name())), func() {
				for _, s := range part.specs {
					ginkgo.It(s.name, func(ctx context.Context) {
						log := new(operations.Log)
						s.run(&fixture{
							Gomega: gomega.NewGomega(log.Explaining(ginkgo.Fail)), log: log,
							skip: func(reason string) { ginkgo.Skip(reason) },
							ctx:  ctx, test: t.Name(), driver: driver,
							dir:    ginkgo.GinkgoT().TempDir(),
							random: rand.New(rand.NewPCG(uint64(ginkgo.GinkgoRandomSeed()), 0)),
							cleanUp: func(f func()) {
								ginkgo.DeferCleanup(func(context.Context) { f() }, ginkgo.NodeTimeout(cleanUpTimeout), grace)
							},
						})
					}, ginkgo.SpecTimeout(specTimeout), grace)
				}
			})
		}
	}
	ginkgo.RunSpecs(t, "Backend contract")
}
