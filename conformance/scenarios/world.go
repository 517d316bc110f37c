package scenarios

import (
	"context"
	"fmt"
	"hash/fnv"
	"os"
	"slices"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/conformance/check"
	"github.com/rungkv/rung/conformance/cluster"
	"github.com/rungkv/rung/conformance/load"
)

const (
	// stepTimeout bounds each wait, so that a stuck spec says where it stuck.
	stepTimeout = time.Minute
	// heartbeat makes an election take a fraction of a second.
	heartbeat = 25 * time.Millisecond
	// writesPerStep is how much traffic each state of a spec sees.
	writesPerStep = 12
)

// world is what one spec works on. Its methods fail the spec on any error, and
// all that they start is cleaned up.
type world struct {
	*suite
	specContext context.Context
	// seed is the source of all the spec's randomness.
	seed uint64
	// dir is the spec's scratch directory.
	dir string

	// cluster and load are the latest that were created.
	cluster  *cluster.Cluster
	load     *load.Load
	history  *load.History
	clusters int
}

func newWorld(ctx context.Context, s *suite) *world {
	dir, err := os.MkdirTemp("", "rung-spec-")
	must(err)
	seed := fnv.New64a()
	_, _ = fmt.Fprint(seed, ginkgo.GinkgoRandomSeed(), ginkgo.CurrentSpecReport().FullText())
	w := &world{suite: s, specContext: ctx, seed: seed.Sum64(), dir: dir}

	// Registered first, so it runs after the clean-ups that may still fail the spec.
	ginkgo.DeferCleanup(func() error {
		if ginkgo.CurrentSpecReport().Failed() {
			w.keepEvidence()
		}
		return os.RemoveAll(dir)
	})
	return w
}

// must fails the spec on an error.
func must(err error) {
	ginkgo.GinkgoHelper()
	if err != nil {
		ginkgo.Fail(err.Error())
	}
}

// got returns the value of a call, and fails the spec on its error.
func got[T any](value T, err error) T {
	ginkgo.GinkgoHelper()
	must(err)
	return value
}

// step returns the context for one wait or request.
func (w *world) step() context.Context {
	ctx, cancel := context.WithTimeout(w.specContext, stepTimeout)
	context.AfterFunc(w.specContext, cancel)
	return ctx
}

// eventually is gomega.Eventually with the suite's patience.
func (w *world) eventually(poll any) gomega.AsyncAssertion {
	return gomega.Eventually(poll).WithContext(w.step()).WithPolling(20 * time.Millisecond)
}

func (w *world) binary(release cluster.Release) cluster.Binary {
	ginkgo.GinkgoHelper()
	return got(w.Binaries.Release(release))
}

// settings returns how to run a release on the subject's engines.
func (w *world) settings(release cluster.Release) cluster.Settings {
	ginkgo.GinkgoHelper()
	return cluster.Settings{Binary: w.binary(release), Backend: w.Backend, Consensus: w.Consensus}
}

// option changes the default cluster of three.
type option func(*cluster.Config)

func withSize(n int) option {
	return func(c *cluster.Config) { c.Members = slices.Repeat(c.Members[:1], n) }
}

func withFlags(flags ...string) option {
	return func(c *cluster.Config) { c.Flags = append(c.Flags, flags...) }
}

// withShortLog makes members cut their logs after a few entries. Even one that
// is serving may then be sent a snapshot, which hides the outcome of the writes
// that it has in flight, so such a spec cannot end with finishPlanned.
func withShortLog() option {
	return withFlags("--snapshot-count=10", "--snapshot-catchup-entries=2")
}

// withSecondBackend puts every other member on the backend.
func withSecondBackend(backend string) option {
	return func(c *cluster.Config) {
		for i := 1; i < len(c.Members); i += 2 {
			c.Members[i].Backend = backend
		}
	}
}

func withTLS(c *cluster.Config) { c.TLS = true }

func withAuth(c *cluster.Config) { c.Auth = true }

func withProxies(c *cluster.Config) {
	if !cluster.CanPartition {
		ginkgo.Skip("partitions need Linux")
	}
	c.Proxies = true
}

// create prepares a cluster on a release, and starts nothing.
func (w *world) create(release cluster.Release, options ...option) *cluster.Cluster {
	ginkgo.GinkgoHelper()
	w.clusters++
	config := cluster.Config{
		Dir:       fmt.Sprintf("%s/cluster%d", w.dir, w.clusters),
		Members:   slices.Repeat([]cluster.Settings{w.settings(release)}, 3),
		Heartbeat: heartbeat,
	}
	for _, apply := range options {
		apply(&config)
	}
	w.cluster = got(cluster.New(config))
	ginkgo.DeferCleanup(w.cluster.Close)
	return w.cluster
}

// start creates a cluster and waits until it has settled on the release.
func (w *world) start(release cluster.Release, options ...option) *cluster.Cluster {
	ginkgo.GinkgoHelper()
	ginkgo.By("starting a cluster on " + string(release))
	must(w.create(release, options...).Start(w.step()))
	w.awaitSettled(release)
	return w.cluster
}

// startLoaded is start followed by the default load.
func (w *world) startLoaded(release cluster.Release, options ...option) *cluster.Cluster {
	ginkgo.GinkgoHelper()
	w.start(release, options...)
	w.startLoad(load.Config{})
	return w.cluster
}

// startLoad starts a load on all members and waits for its first writes.
func (w *world) startLoad(config load.Config) {
	ginkgo.GinkgoHelper()
	config.Client, config.Seed = w.cluster.ClientConfig(), w.seed
	w.load, w.history = got(load.Start(w.step(), config)), nil
	ginkgo.DeferCleanup(w.load.Close)
	w.traffic()
}

// traffic lets the current state serve some writes, if there is a load.
func (w *world) traffic() {
	ginkgo.GinkgoHelper()
	if w.load != nil && w.history == nil {
		must(w.load.AwaitWrites(w.step(), writesPerStep))
	}
}

// client returns a client of all members.
func (w *world) client() *clientv3.Client {
	ginkgo.GinkgoHelper()
	return got(w.cluster.Client(w.step()))
}

// finish ends the load, checks its history, and checks that the members agree.
func (w *world) finish() {
	ginkgo.GinkgoHelper()
	ginkgo.By("checking the history and the members' agreement")
	if w.load != nil && w.history == nil {
		var err error
		w.history, err = w.load.Stop(w.step())
		must(err)
		ginkgo.GinkgoWriter.Println(w.history.Summary())
		must(check.History(w.history))
	}
	must(check.Agreement(w.step(), w.cluster))
}

// finishPlanned is finish for a spec in which every stop was planned and left
// a quorum. No request may have failed, which etcd does not promise.
func (w *world) finishPlanned() {
	ginkgo.GinkgoHelper()
	w.finish()
	if !w.Control {
		must(check.NoFailures(w.history))
	}
}
