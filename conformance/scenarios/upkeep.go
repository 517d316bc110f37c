package scenarios

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/conformance/load"
)

// incompressible returns a value that takes its full size on disk.
func incompressible(size int) string {
	value := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(value)
	return string(value)
}

func (s *suite) upkeepSpecs() {
	s.quotaSpec()

	s.spec("defragments every member under load, and gives the space back", tags(Etcd), func(w *world) {
		const bulk = 24 << 20
		c := w.start(s.newest())
		value := incompressible(8 << 10)
		w.storeMany("bulk/", bulk/len(value), value)
		for _, m := range c.Members() {
			w.eventually(func() int64 { return got(m.Status(w.step())).DbSize }).Should(gomega.BeNumerically(">", bulk/2))
		}
		got(w.client().Delete(w.step(), "bulk/", clientv3.WithPrefix()))
		got(w.client().Compact(w.step(), w.store("key", "value"), clientv3.WithCompactPhysical()))
		w.startLoad(load.Config{Writers: 16, Interval: 20 * time.Millisecond, Watchers: 3, Registers: 8})
		for _, m := range c.Members() {
			// Only the member that was asked is known to have finished compacting.
			w.eventually(func() int64 {
				got(w.client().Defragment(w.step(), m.ClientURL()))
				return got(m.Status(w.step())).DbSize
			}).Should(gomega.BeNumerically("<", bulk/2), "member %s", m)
			w.traffic()
		}
		c.Kill()
		must(c.Start(w.step()))
		w.finish()
	})

	s.spec("compacts by itself what is older than the period", tags(Etcd), func(w *world) {
		const period = 2 * time.Second
		m := w.startSingle(withFlags("--auto-compaction-mode=periodic", "--auto-compaction-retention="+period.String()))
		old := w.store("key", "old")
		overwritten := time.Now()
		w.store("key", "new")
		w.eventually(func() error { return errorOf(w.readFrom(m, "key", clientv3.WithRev(old))) }).Should(gomega.MatchError(rpctypes.ErrCompacted))
		// etcd samples the revision ten times a period, and may be a sample early.
		gomega.Expect(time.Since(overwritten)).To(gomega.BeNumerically(">=", period*8/10))
		gomega.Expect(got(w.readFrom(m, "key")).Kvs).To(gomega.HaveLen(1))
	})

	// Not for etcd, which looks only every five minutes.
	s.spec("compacts by itself all but the last revisions", nil, func(w *world) {
		const kept = 10
		c := w.start(s.newest(), withFlags("--auto-compaction-mode=revision", fmt.Sprint("--auto-compaction-retention=", kept)))
		var last int64
		for range 4 * kept {
			last = w.store("key", "value")
		}
		for _, m := range c.Members() {
			w.eventually(func() error { return errorOf(w.readFrom(m, "key", clientv3.WithRev(last-2*kept))) }).Should(gomega.MatchError(rpctypes.ErrCompacted))
			got(w.readFrom(m, "key", clientv3.WithRev(last-kept)))
		}
		w.finish()
	})
}

func (s *suite) quotaSpec() {
	s.spec("stops writes at the quota, until space is freed and the alarm is disarmed", tags(Quick, Etcd), func(w *world) {
		const quota = 4 << 20
		c := w.start(s.newest(), withFlags(fmt.Sprint("--quota-backend-bytes=", quota)))
		full, value := gomega.MatchError(rpctypes.ErrNoSpace), incompressible(128<<10)
		w.eventually(func() error { return errorOf(w.client().Put(w.step(), "filler", value)) }).WithPolling(time.Millisecond).Should(full)
		w.eventually(func() []*pb.AlarmMember { return got(w.client().AlarmList(w.step())).Alarms }).
			Should(gomega.ContainElement(gomega.HaveField("Alarm", pb.AlarmType_NOSPACE)))

		ginkgo.By("checking that the alarm holds on every member, after a kill")
		c.Kill()
		must(c.Start(w.step()))
		for _, m := range c.Members() {
			client := got(m.Client(w.step()))
			gomega.Expect(errorOf(client.Put(w.step(), "small", ""))).To(full)
			gomega.Expect(errorOf(client.Txn(w.step()).Then(clientv3.OpPut("small", "")).Commit())).To(full)
			gomega.Expect(errorOf(client.Grant(w.step(), 60))).To(full)
			gomega.Expect(got(m.Status(w.step())).Errors).To(gomega.ContainElement(gomega.ContainSubstring("NOSPACE")))
			gomega.Expect(w.httpGet(c.HTTPClient(), m.ClientURL()+"/health")).To(gomega.And(
				gomega.HaveField("Status", http.StatusServiceUnavailable), gomega.HaveField("Body", gomega.ContainSubstring("NOSPACE"))))
			w.expectPage(m.ClientURL()+"/health?exclude=NOSPACE", http.StatusOK)
			w.expectPage(m.ClientURL()+"/readyz", http.StatusOK)
		}

		ginkgo.By("freeing space")
		revision := got(w.client().Delete(w.step(), "filler")).Header.Revision
		got(w.client().Compact(w.step(), revision, clientv3.WithCompactPhysical()))
		for _, m := range c.Members() {
			w.eventually(func() int64 {
				got(w.client().Defragment(w.step(), m.ClientURL()))
				return got(m.Status(w.step())).DbSizeInUse
			}).Should(gomega.BeNumerically("<", quota/2), "member %s", m)
		}
		gomega.Expect(errorOf(w.client().Put(w.step(), "small", ""))).To(full)
		got(w.client().AlarmDisarm(w.step(), new(clientv3.AlarmMember)))
		for _, m := range c.Members() {
			got(got(m.Client(w.step())).Put(w.step(), "filler", value))
			w.expectPage(m.ClientURL()+"/health", http.StatusOK)
		}
		w.finish()
	})
}
