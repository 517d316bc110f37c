package scenarios

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/internal/cluster"
)

// manyOps lets a spec store many keys in few transactions.
const manyOps = 1000

var withManyOps = withFlags(fmt.Sprint("--max-txn-ops=", manyOps))

// putOnLease stores keys with a prefix on a new lease. Their number is a multiple of manyOps.
func putOnLease(f *fixture, prefix string, keys int) (lease clientv3.LeaseID, revision int64) {
	ginkgo.GinkgoHelper()
	lease = got(f.client().Grant(f.ctx(), longTTL)).ID
	puts := make([]clientv3.Op, manyOps)
	for first := 0; first < keys; first += manyOps {
		for i := range puts {
			puts[i] = clientv3.OpPut(fmt.Sprintf("%s%07d", prefix, first+i), "", clientv3.WithLease(lease))
		}
		revision = got(f.client().Txn(f.ctx()).Then(puts...).Commit()).Header.Revision
	}
	return lease, revision
}

// A few long keys make a deletion as large as many short ones do.
const longKeys = 20_000

var longPrefix = strings.Repeat("k", 1000)

func (s *suite) largeWriteSpecs() {
	s.spec("refuses, with no effect, a write that would return too much", tags(Quick), func(f *fixture) {
		f.setup.startSingle()
		for i := range 10 {
			f.kv.put(fmt.Sprint("large/", i), strings.Repeat("v", 1<<20))
		}
		ops := append(slices.Repeat([]clientv3.Op{clientv3.OpGet("large/", clientv3.WithPrefix())}, 120), clientv3.OpPut("order", "paid"))
		gomega.Expect(status.Code(errorOf(f.client().Txn(f.ctx()).Then(ops...).Commit()))).To(gomega.Equal(codes.ResourceExhausted))
		gomega.Expect(f.kv.count("order")).To(gomega.BeZero())
	})

	s.spec("deletes many keys in little memory, by lease and by range", nil, func(f *fixture) {
		const keys, maxHeap = 500_000, 384 << 20
		m := f.setup.startSingle(withManyOps)
		for _, remove := range []func(prefix string, lease clientv3.LeaseID){
			func(_ string, lease clientv3.LeaseID) { got(f.client().Revoke(f.specContext, lease)) },
			func(prefix string, _ clientv3.LeaseID) {
				resp := got(f.client().Txn(f.specContext).Then(clientv3.OpDelete(prefix, clientv3.WithPrefix()), clientv3.OpGet(prefix, clientv3.WithPrefix())).Commit())
				gomega.Expect(resp.Responses[0].GetResponseDeleteRange().Deleted).To(gomega.BeEquivalentTo(keys))
				gomega.Expect(resp.Responses[1].GetResponseRange().Count).To(gomega.BeZero())
			},
		} {
			lease, before := putOnLease(f, "key/", keys)
			f.members.restart(m)
			// The heap never shrinks by this measure, so it shows the peak.
			heap := func() float64 { return got(m.Metric(f.ctx(), "go_memstats_heap_sys_bytes")) }
			watch := f.client().Watch(f.specContext, "key/00001", clientv3.WithPrefix(), clientv3.WithRev(before+1), clientv3.WithCreatedNotify())
			gomega.Expect(f.watches.next(watch).Created).To(gomega.BeTrue())

			remove("key/", lease)
			gomega.Expect(f.watches.next(watch).Events).To(gomega.HaveLen(100))
			ginkgo.GinkgoWriter.Printf("peak heap: %.0f MiB\n", heap()/(1<<20))
			gomega.Expect(heap()).To(gomega.BeNumerically("<", maxHeap))
			gomega.Expect(f.kv.count("key/")).To(gomega.BeZero())
			gomega.Expect(f.kv.put("next", "")).To(gomega.Equal(before + 2))
		}
	})

	s.spec("keeps a large deletion whole through a crash in its middle, for the offline commands too", tags(Quick), func(f *fixture) {
		m := f.setup.startSingle(withManyOps)
		lease, before := putOnLease(f, longPrefix, longKeys)
		f.members.restart(m) // so that the deletion is all that the log adds
		must(m.Arm(cluster.BatchInParts))
		// etcd's client would send it again until the member is back.
		bare := pb.NewLeaseClient(f.client().ActiveConnection())
		gomega.Expect(errorOf(bare.LeaseRevoke(f.ctx(), &pb.LeaseRevokeRequest{ID: int64(lease)}, grpc.WaitForReady(true)))).To(gomega.HaveOccurred())
		f.members.awaitFailpoint(m)

		save := func(flags ...string) string {
			args := append([]string{"save", filepath.Join(f.dir, "backup.db"), "--data-dir", m.DataDir()}, flags...)
			return succeeds(f.backups.command(m, args...))
		}
		unchanged(m, func() {
			gomega.Expect(save("--skip-log")).To(gomega.ContainSubstring("Saved %d keys at revision %d ", longKeys, before))
			gomega.Expect(save()).To(gomega.ContainSubstring("Saved 0 keys at revision %d ", before+1))
		})

		ginkgo.By("crashing in the rollback")
		must(m.Arm(cluster.RollbackBatch))
		must(m.Start())
		f.members.awaitFailpoint(m)

		f.members.restart(m)
		gomega.Expect(m.Log()).To(gomega.ContainSubstring("rolled back a large write"))
		gomega.Expect(f.kv.count(longPrefix)).To(gomega.BeZero())
		past := got(f.client().Get(f.ctx(), longPrefix, clientv3.WithPrefix(), clientv3.WithCountOnly(), clientv3.WithRev(before)))
		gomega.Expect([]int64{past.Count, past.Header.Revision}).To(gomega.Equal([]int64{longKeys, before + 1}))
		gomega.Expect(f.watches.next(f.watches.open(f.client(), before+1)).Events).To(gomega.HaveLen(longKeys))
	})
}

// earlierLargeWriteSpec has the earlier build apply whole what this one applies in parts.
func (s *suite) earlierLargeWriteSpec(p buildPair) {
	s.spec(fmt.Sprintf("agrees on a large deletion in a mix of %s, and keeps the earlier from half of one", p), tags(earlierLabel), func(f *fixture) {
		earlier := earlierBinary(f, p.earlier)
		f.setup.start(p.earlier, withBinary(earlier), withManyOps)
		m := f.leaderLast()[0]
		f.members.replace(p.current, m)
		lease, _ := putOnLease(f, longPrefix, longKeys)
		f.check.finish()

		must(m.Arm(cluster.BatchInParts))
		got(got(f.leader().Client(f.ctx())).Revoke(f.ctx(), lease))
		f.members.awaitFailpoint(m)
		m.Binary = earlier
		refuses(got(m.StartRefused(f.ctx())), "record of its progress is missing")

		f.members.replace(p.current, m)
		state := f.check.state()
		m.Kill()
		must(m.Replace(f.ctx(), earlier))
		f.check.expectState(state)
	})
}
