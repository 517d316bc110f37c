package scenarios

import (
	"github.com/onsi/ginkgo/v2"

	"github.com/rungkv/rung/internal/load"
)

// writesPerStep is how many writes the load completes between two steps.
const writesPerStep = 12

// workload runs a load on the spec's cluster, and keeps what it recorded.
type workload struct {
	*scope
	// Load is the latest that was started, or nil.
	*load.Load
	// history is nil until the load has been stopped.
	history *load.History
}

// running reports whether a load has been started and not yet stopped.
func (w *workload) running() bool { return w.Load != nil && w.history == nil }

// start starts a load, on all members unless it has endpoints, and waits for its first writes.
func (w *workload) start(config load.Config) {
	ginkgo.GinkgoHelper()
	endpoints := config.Client.Endpoints
	config.Client, config.Seed = w.cluster.ClientConfig(), w.seed
	if endpoints != nil {
		config.Client.Endpoints = endpoints
	}
	w.Load, w.history = got(load.Start(w.ctx(), config)), nil
	ginkgo.DeferCleanup(w.Close)
	w.awaitTraffic()
}

// awaitTraffic lets the current state serve some writes, if there is a load.
func (w *workload) awaitTraffic() {
	ginkgo.GinkgoHelper()
	if w.running() {
		must(w.AwaitWrites(w.ctx(), writesPerStep))
	}
}
