package scenarios

import (
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/cluster"
)

const (
	filledPrefix = "filled/"
	// severalBatches is more keys than an online migration rewrites at once.
	severalBatches = 1500
	// longTTL, in seconds, outlasts any spec.
	longTTL = 3600
)

// kvSteps writes and reads the keys and leases that a spec expects to find again.
type kvSteps struct {
	*scope
}

// put puts a key and returns its revision.
func (k *kvSteps) put(key, value string, options ...clientv3.OpOption) int64 {
	ginkgo.GinkgoHelper()
	return got(k.client().Put(k.ctx(), key, value, options...)).Header.Revision
}

// putMany puts the same n keys under a prefix at each call, and returns the
// last revision.
func (k *kvSteps) putMany(prefix string, n int, value string) (revision int64) {
	ginkgo.GinkgoHelper()
	const perTransaction = 128
	for first := 0; first < n; first += perTransaction {
		var puts []clientv3.Op
		for i := first; i < min(n, first+perTransaction); i++ {
			puts = append(puts, clientv3.OpPut(fmt.Sprintf("%s%06d", prefix, i), value))
		}
		revision = got(k.client().Txn(k.ctx()).Then(puts...).Commit()).Header.Revision
	}
	return revision
}

// fill stores keys whose values compress well.
func (k *kvSteps) fill(keys int) {
	ginkgo.GinkgoHelper()
	var puts []clientv3.Op
	for i := range keys {
		key := fmt.Sprintf("%s%05d", filledPrefix, i)
		if puts = append(puts, clientv3.OpPut(key, strings.Repeat(key, 20))); len(puts) == 100 || i == keys-1 {
			got(k.client().Txn(k.ctx()).Then(puts...).Commit())
			puts = nil
		}
	}
}

// readFrom reads through one member.
func (k *kvSteps) readFrom(m *cluster.Member, key string, options ...clientv3.OpOption) (*clientv3.GetResponse, error) {
	ginkgo.GinkgoHelper()
	return got(m.Client(k.ctx())).Get(k.ctx(), key, options...)
}

// count returns the number of keys with a prefix.
func (k *kvSteps) count(prefix string) int {
	ginkgo.GinkgoHelper()
	return int(got(k.client().Get(k.ctx(), prefix, clientv3.WithPrefix(), clientv3.WithCountOnly())).Count)
}

// compact writes a key, and compacts every member's store at that revision.
func (k *kvSteps) compact() {
	ginkgo.GinkgoHelper()
	revision := got(k.client().Put(k.ctx(), "compacted", "here")).Header.Revision
	got(k.client().Compact(k.ctx(), revision, clientv3.WithCompactPhysical()))
}

// leaseWithoutRenewal grants a lease with one key, and never renews it.
func (k *kvSteps) leaseWithoutRenewal(key string, ttl int64) clientv3.LeaseID {
	ginkgo.GinkgoHelper()
	id := got(k.client().Grant(k.ctx(), ttl)).ID
	// One that is short may run out first, and then there is nothing to attach.
	if _, err := k.client().Put(k.ctx(), key, "leased", clientv3.WithLease(id)); err != nil {
		gomega.Expect(got(k.client().TimeToLive(k.ctx(), id)).TTL).To(gomega.BeNumerically("<", 0), "%v", err)
	}
	return id
}

// incompressible returns a value that takes its full size on disk.
func incompressible(size int) string {
	value := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(value)
	return string(value)
}
