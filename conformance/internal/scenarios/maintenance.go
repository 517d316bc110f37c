package scenarios

import (
	"fmt"
	"net/http"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/load"
)

func (s *suite) maintenanceSpecs() {
	s.quotaSpec()

	s.spec("defragments every member under load, and gives the space back", tags(Etcd), func(f *fixture) {
		const bulk = 24 << 20
		c := f.setup.start(s.newest())
		value := incompressible(8 << 10)
		f.kv.putMany("bulk/", bulk/len(value), value)
		for _, m := range c.Members() {
			f.eventually(func() int64 { return got(m.Status(f.ctx())).DbSize }).Should(gomega.BeNumerically(">", bulk/2))
		}
		got(f.client().Delete(f.ctx(), "bulk/", clientv3.WithPrefix()))
		got(f.client().Compact(f.ctx(), f.kv.put("key", "value"), clientv3.WithCompactPhysical()))
		f.load.start(load.Config{Writers: 16, Interval: 20 * time.Millisecond, Watchers: 3, Registers: 8})
		for _, m := range c.Members() {
			// Only the member that was asked is known to have finished compacting.
			f.eventually(func() int64 {
				got(f.client().Defragment(f.ctx(), m.ClientURL()))
				return got(m.Status(f.ctx())).DbSize
			}).Should(gomega.BeNumerically("<", bulk/2), "member %s", m)
			f.load.awaitTraffic()
		}
		c.Kill()
		must(c.Start(f.ctx()))
		f.check.finish()
	})

	s.spec("compacts by itself what is older than the period", tags(Etcd), func(f *fixture) {
		const period = 2 * time.Second
		m := f.setup.startSingle(withFlags("--auto-compaction-mode=periodic", "--auto-compaction-retention="+period.String()))
		old := f.kv.put("key", "old")
		overwritten := time.Now()
		f.kv.put("key", "new")
		f.eventually(func() error { return errorOf(f.kv.readFrom(m, "key", clientv3.WithRev(old))) }).Should(gomega.MatchError(rpctypes.ErrCompacted))
		// etcd samples the revision ten times a period, and may be a sample early.
		gomega.Expect(time.Since(overwritten)).To(gomega.BeNumerically(">=", period*8/10))
		gomega.Expect(got(f.kv.readFrom(m, "key")).Kvs).To(gomega.HaveLen(1))
	})
}

func (s *suite) quotaSpec() {
	s.spec("stops writes at the quota, until space is freed and the alarm is disarmed", tags(Quick, Etcd), func(f *fixture) {
		const quota = 4 << 20
		c := f.setup.start(s.newest(), withFlags(fmt.Sprint("--quota-backend-bytes=", quota)))
		full, value := gomega.MatchError(rpctypes.ErrNoSpace), incompressible(128<<10)
		f.eventually(func() error { return errorOf(f.client().Put(f.ctx(), "filler", value)) }).WithPolling(time.Millisecond).Should(full)
		f.eventually(func() []*pb.AlarmMember { return got(f.client().AlarmList(f.ctx())).Alarms }).
			Should(gomega.ContainElement(gomega.HaveField("Alarm", pb.AlarmType_NOSPACE)))

		ginkgo.By("checking that the alarm holds on every member, after a kill")
		c.Kill()
		must(c.Start(f.ctx()))
		for _, m := range c.Members() {
			client := got(m.Client(f.ctx()))
			gomega.Expect(errorOf(client.Put(f.ctx(), "small", ""))).To(full)
			gomega.Expect(errorOf(client.Txn(f.ctx()).Then(clientv3.OpPut("small", "")).Commit())).To(full)
			gomega.Expect(errorOf(client.Grant(f.ctx(), 60))).To(full)
			gomega.Expect(got(m.Status(f.ctx())).Errors).To(gomega.ContainElement(gomega.ContainSubstring("NOSPACE")))
			gomega.Expect(f.http.get(c.HTTPClient(), m.ClientURL()+"/health")).To(gomega.And(
				gomega.HaveField("Status", http.StatusServiceUnavailable), gomega.HaveField("Body", gomega.ContainSubstring("NOSPACE"))))
			f.http.expectPage(m.ClientURL()+"/health?exclude=NOSPACE", http.StatusOK)
			f.http.expectPage(m.ClientURL()+"/readyz", http.StatusOK)
		}

		ginkgo.By("freeing space")
		revision := got(f.client().Delete(f.ctx(), "filler")).Header.Revision
		got(f.client().Compact(f.ctx(), revision, clientv3.WithCompactPhysical()))
		for _, m := range c.Members() {
			f.eventually(func() int64 {
				got(f.client().Defragment(f.ctx(), m.ClientURL()))
				return got(m.Status(f.ctx())).DbSizeInUse
			}).Should(gomega.BeNumerically("<", quota/2), "member %s", m)
		}
		gomega.Expect(errorOf(f.client().Put(f.ctx(), "small", ""))).To(full)
		got(f.client().AlarmDisarm(f.ctx(), new(clientv3.AlarmMember)))
		for _, m := range c.Members() {
			got(got(m.Client(f.ctx())).Put(f.ctx(), "filler", value))
			f.http.expectPage(m.ClientURL()+"/health", http.StatusOK)
		}
		f.check.finish()
	})
}
