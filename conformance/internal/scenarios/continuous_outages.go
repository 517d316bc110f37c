package scenarios

import (
	"fmt"

	"github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/modules/server/admin"
)

// continuousOutageSpecs take the store away.
func (s *suite) continuousOutageSpecs() {
	s.continuousSpec("serves and compacts while the store is down, says so, and catches up under another leader", nil, expectOutageBridged)
	s.continuousSpec("starts while the store is down, and holds history through a restart", nil, func(b *backingUp) {
		b.breakStore()
		m := b.setup.startSingle(b.withBackup)
		gomega.Expect(b.awaitProblem(breakReason).Newest).To(gomega.BeZero())
		b.mendStore()
		b.awaitUploaded()

		b.breakStore()
		b.changeAccounts("user")
		got(b.client().Compact(b.ctx(), b.kv.put("/accounts/user", "again")))
		m.Kill()
		b.members.restart(m)
		b.awaitProblem(breakReason)
		b.mendStore()
		b.finishUnbroken()
	})
	s.continuousSpec("reports a gap and takes a snapshot after an outage past --backup-hold", nil, func(b *backingUp) {
		b.start(withFlags("--backup-hold=1s"))
		expectGap(b, "--backup-hold", func() { got(b.client().Compact(b.ctx(), b.kv.put("key", "after"))) })
	})
	s.continuousSpec("reports a gap and takes a snapshot after an outage near the quota", nil, func(b *backingUp) {
		const quota, valueSize = 16 << 20, 128 << 10
		b.startSingle(withFlags(fmt.Sprint("--quota-backend-bytes=", quota)))
		expectGap(b, "quota", func() {
			for range quota / valueSize * 4 / 5 {
				b.kv.put("filler", incompressible(valueSize))
			}
			got(b.client().Compact(b.ctx(), b.kv.put("key", "after")))
		})
		gomega.Expect(got(b.client().AlarmList(b.ctx())).Alarms).To(gomega.BeEmpty())
	})
	s.continuousSpec("reports a gap and takes a snapshot after a physical compaction in an outage", nil, func(b *backingUp) {
		b.startSingle()
		expectGap(b, "physical", b.kv.compact)
	})
}

func expectOutageBridged(b *backingUp) {
	c := b.start()
	b.load.start(lastingLoad)
	b.await("the first upload", func(s *admin.BackupStatus) bool { return s.Newest.Revision > 0 })
	b.breakStore()
	b.changeAccounts("outage")
	held := b.kv.put("key", "compacted in the outage")
	got(b.client().Compact(b.ctx(), b.kv.put("key", "after")))
	gomega.Expect(errorOf(b.client().Get(b.ctx(), "key", clientv3.WithRev(held)))).To(gomega.MatchError(rpctypes.ErrCompacted))

	b.awaitProblem(breakReason)
	for _, m := range c.Members() {
		// That is past the hold that every compaction gets.
		b.eventually(func() float64 { return b.metric(m, "behind_seconds") }).Should(gomega.BeNumerically(">", 3))
		b.eventually(func() float64 { return b.metric(m, "problems") }).Should(gomega.BeNumerically(">", 0))
		gomega.Expect(b.metric(m, "newest_revision")).To(gomega.BeNumerically("<", held))
	}
	gomega.Expect(b.ctl.run("status").Output).To(gomega.And(haveLineWith(b.url, "behind"), haveLineWith("Problem", breakReason)))
	b.members.moveLeader(b.leaderLast()[0])
	b.check.finishPlanned()

	b.mendStore()
	b.finishUnbroken()
	b.awaitNoProblem()
	for _, m := range c.Members() {
		b.eventually(func() float64 { return b.metric(m, "behind_seconds") }).Should(gomega.BeZero())
		gomega.Expect(b.metric(m, "last_gap_timestamp_seconds")).To(gomega.BeZero())
	}
	b.onRestored([]string{toRevision(held)}, func() {
		gomega.Expect(got(b.client().Get(b.ctx(), "key")).Kvs).To(gomega.HaveExactElements(gomega.HaveField("Value", []byte("compacted in the outage"))))
		got(b.client().UserGet(b.ctx(), "outage"))
	})
}

// expectGap compacts while the store is down, until the members give up for a reason.
func expectGap(b *backingUp, reason string, compact func()) {
	before := b.mark()
	b.breakStore()
	lost := b.kv.put("key", "in the gap")
	b.changeAccounts("outage")
	compact()
	for _, m := range b.cluster.Members() {
		b.eventually(m.Log).Should(haveLineWith("removing compacted history that the backup lacks", reason))
	}
	b.kv.compact() // returns once the rows are gone

	b.mendStore()
	end := b.mark()
	gap := b.await("the gap", func(s *admin.BackupStatus) bool { return s.Timeline == 2 && s.Gap.Reason != "" && len(s.Problems) == 0 }).Gap
	gomega.Expect(gap.Reason).To(gomega.ContainSubstring("compacted"))
	gomega.Expect(gap.After.Revision).To(gomega.Equal(before.Revision))
	gomega.Expect(gap.Until.Revision).To(gomega.BeNumerically(">", lost))
	gomega.Expect(b.ctl.run("status").Output).To(haveLineWith("Gap", fmt.Sprint("revision ", before.Revision), "compacted"))
	for _, m := range b.cluster.Members() {
		b.eventually(func() float64 { return b.metric(m, "last_gap_timestamp_seconds") }).Should(gomega.BeNumerically(">=", before.time.Unix()))
	}
	gomega.Expect(b.list()).To(gomega.HaveExactElements(gomega.HaveField("Newest.Revision", before.Revision), gomega.HaveField("Reason", gomega.ContainSubstring("compacted"))))

	b.expectRestores(end)
	b.expectRestores(before, before.byRevision())
	b.expectRestoreRefused(append(b.keyFlags(), toRevision(lost)), "outside")
}
