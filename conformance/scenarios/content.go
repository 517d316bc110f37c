package scenarios

import (
	"fmt"
	"strings"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/conformance/check"
)

// Data that a spec stores once, and expects to find again.

const (
	filledPrefix = "filled/"
	// severalBatches is more keys than an online migration rewrites at once.
	severalBatches = 1500
	// longTTL, in seconds, outlasts any spec.
	longTTL = 3600
)

// fill stores keys whose values compress well.
func (w *world) fill(keys int) {
	ginkgo.GinkgoHelper()
	var puts []clientv3.Op
	for i := range keys {
		key := fmt.Sprintf("%s%05d", filledPrefix, i)
		if puts = append(puts, clientv3.OpPut(key, strings.Repeat(key, 20))); len(puts) == 100 || i == keys-1 {
			got(w.client().Txn(w.step()).Then(puts...).Commit())
			puts = nil
		}
	}
}

// compact writes a key, and compacts every member's store at that revision.
func (w *world) compact() {
	ginkgo.GinkgoHelper()
	revision := got(w.client().Put(w.step(), "compacted", "here")).Header.Revision
	got(w.client().Compact(w.step(), revision, clientv3.WithCompactPhysical()))
}

// neglectLease grants a lease with one key, and never renews it.
func (w *world) neglectLease(key string, ttl int64) clientv3.LeaseID {
	ginkgo.GinkgoHelper()
	id := got(w.client().Grant(w.step(), ttl)).ID
	// One that is short may run out first, and then there is nothing to attach.
	if _, err := w.client().Put(w.step(), key, "leased", clientv3.WithLease(id)); err != nil {
		gomega.Expect(got(w.client().TimeToLive(w.step(), id)).TTL).To(gomega.BeNumerically("<", 0), "%v", err)
	}
	return id
}

// withEagerCheckpoints makes a neglected lease a steady source of entries that
// the oldest release cannot read.
func withEagerCheckpoints() option { return withFlags("--lease-checkpoint-interval=20ms") }

// count returns the number of keys with a prefix.
func (w *world) count(prefix string) int {
	ginkgo.GinkgoHelper()
	return int(got(w.client().Get(w.step(), prefix, clientv3.WithPrefix(), clientv3.WithCountOnly())).Count)
}

// state returns what all members hold. Writes must be paused.
func (w *world) state() check.View {
	ginkgo.GinkgoHelper()
	must(w.cluster.AwaitReady(w.step()))
	must(check.Agreement(w.step(), w.cluster))
	return got(check.Observe(w.step(), w.cluster.Running()[0]))
}

// expectState checks that no key, revision, lease, member or hash has changed.
func (w *world) expectState(before check.View) {
	ginkgo.GinkgoHelper()
	before.Member = "the earlier state"
	must(check.SameViews([]check.View{before, w.state()}))
}
