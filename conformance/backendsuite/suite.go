// Package backendsuite is the contract of [backend.Driver], as Ginkgo specs. An
// engine that passes it can serve Rung. One test runs all of it:
//
//	func TestContract(t *testing.T) {
//		backendsuite.Run(t, mybackend.Driver{})
//	}
//
// Sizes go from bytes to the limits, and methods are called at once where the interface
// allows it. A failure names the rule that broke, and the seed. An engine that offers a
// [backend.Loader] gets every spec a second time, with all writes going through Load.
//
// The crash specs start the test binary again, run only the calling test in it,
// and kill it. On Linux they also put a simulated disk under it, which fills up, fails,
// and loses power at each sync. Package verdict runs this contract and whole clusters.
package backendsuite

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/onsi/ginkgo/v2"

	"github.com/rungkv/rung/conformance/internal/draw"
	"github.com/rungkv/rung/modules/core/backend"
)

// These turn a deadlock into a failure.
const (
	specTimeout    = 5 * time.Minute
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
	{"one goroutine", sequentialSpecs},
	{"many goroutines", slices.Concat(concurrentSpecs, besideSpecs)},
	{"files", fileSpecs},
	{"leaks", leakSpecs},
	{"crashes", crashSpecs},
	{"loss of power", slices.Concat(powerSpecs, recoverySpecs)},
	{"failing disks", failureSpecs},
}

// inReverse calls every function, the last first, even if one panics.
func inReverse(functions []func()) {
	for _, f := range functions {
		defer f()
	}
}

// Run checks each driver against the contract. Their names must differ. It runs
// a Ginkgo suite, so a test binary may call it only once, from a top-level test.
// Sizes and operations are drawn from -ginkgo.seed. With RUNG_CONTRACT_ROUNDS=N in the
// environment, each spec runs N times, with new draws.
func Run(t *testing.T, drivers ...backend.Driver) {
	t.Helper()
	serveAsChild(slices.Concat(drivers, throughLoad(drivers)))
	loaders := slices.DeleteFunc(slices.Clone(drivers), func(d backend.Driver) bool { return !offersLoad(t, d) })
	for _, driver := range slices.Concat(drivers, throughLoad(loaders)) {
		for _, part := range contract {
			ginkgo.Describe(string(driver.Name())+" "+part.topic+":", ginkgo.Label(string(driver.Name())), func() {
				for _, s := range part.specs {
					for round, suffix := range draw.Rounds(t) {
						ginkgo.It(s.name+suffix, func(ctx context.Context) {
							var cleanUps []func()
							dir := ginkgo.GinkgoT().TempDir()
							ginkgo.DeferCleanup(func(context.Context) { inReverse(cleanUps) }, ginkgo.NodeTimeout(cleanUpTimeout), grace)
							f := &fixture{
								ctx: ctx, test: t.Name(), driver: driver, dir: dir,
								skip:    func(reason string) { ginkgo.Skip(reason) },
								cleanUp: func(f func()) { cleanUps = append(cleanUps, f) },
							}
							s.run(f.start(uint64(ginkgo.GinkgoRandomSeed()), uint64(round), ginkgo.Fail))
						}, ginkgo.SpecTimeout(specTimeout), grace)
					}
				}
			})
		}
	}
	ginkgo.RunSpecs(t, "Backend contract")
}
