package scenarios

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// capacitySpecs check that an operator learns of a limit before it costs
// anything: the quota, and what a backup can hold.
func (s *suite) capacitySpecs() {
	s.spec("accepts the longest names that a backup can hold, and no longer", tags(Quick), func(f *fixture) {
		m := f.setup.startSingle()
		longest := strings.Repeat("n", 32768)
		add := func(name string) []error {
			return []error{
				errorOf(f.client().UserAddWithOptions(f.ctx(), name, "", &clientv3.UserAddOptions{NoPassword: true})),
				errorOf(f.client().RoleAdd(f.ctx(), name)),
			}
		}
		for _, err := range add(longest + "n") {
			gomega.Expect(status.Code(err)).To(gomega.Equal(codes.InvalidArgument), "%v", err)
			gomega.Expect(err.Error()).To(haveLineWith("32769", "32768", "backup"))
		}
		gomega.Expect(add(longest)).To(gomega.HaveEach(gomega.Succeed()))

		backup := f.backups.save()
		m.Kill()
		f.backups.restoreAll(backup)
		gomega.Expect(got(f.client().UserList(f.ctx())).Users).To(gomega.ConsistOf(longest))
		gomega.Expect(got(f.client().RoleList(f.ctx())).Roles).To(gomega.ConsistOf(longest))
	})

	s.spec("bumps a revision no further than later backups can hold", nil, func(f *fixture) {
		m := f.setup.startSingle()
		revision := f.kv.put("key", "value")
		backup := f.backups.save()
		m.Kill()
		wipe(m)
		bumpTo := func(target int64) []string {
			return []string{fmt.Sprint("--bump-revision=", target-revision), "--mark-compacted"}
		}
		refuses(f.backups.tryRestore(m, backup, bumpTo(1<<62-1)...), "cannot bump")
		f.backups.restoreAll(backup, bumpTo(1<<61-1)...)
		revision = f.kv.put("key", "later")
		backup = f.backups.save()
		m.Kill()
		f.backups.restoreAll(backup, exactRevisions)
		gomega.Expect(got(f.kv.readFrom(m, "key")).Header.Revision).To(gomega.Equal(revision))
	})

	if s.Rungctl != "" {
		s.quotaWarningSpec()
	}
}

func (s *suite) quotaWarningSpec() {
	s.spec("shows the quota filling with values that compress, and clears the alarm by the commands that it names", tags(Quick), func(f *fixture) {
		const quota, valueSize = 16 << 20, 128 << 10
		c := f.setup.start(s.newest(), withFlags(fmt.Sprint("--quota-backend-bytes=", quota)))
		put := func() error { return errorOf(f.client().Put(f.ctx(), "filler", strings.Repeat("x", valueSize))) }
		gomega.Expect(succeeds(f.ctl.run("status"))).To(gomega.And(haveLineWith("quota", "of 16.0 MiB", "(0%)"), haveLineWith("nothing to do")))

		ginkgo.By("filling 97% of the quota")
		for range quota * 97 / 100 / valueSize {
			must(put())
		}
		must(c.AwaitReady(f.ctx()))
		for _, m := range c.Members() {
			// This is the expression of etcd's alert etcdDatabaseQuotaLowSpace.
			size, limit := got(m.Metric(f.ctx(), "etcd_mvcc_db_total_size_in_bytes")), got(m.Metric(f.ctx(), "etcd_server_quota_backend_bytes"))
			gomega.Expect(size/limit*100).To(gomega.BeNumerically(">", 95), "member %s", m)
			gomega.Expect(got(m.Status(f.ctx())).DbSizeInUse).To(gomega.BeNumerically(">", quota*95/100), "member %s", m)
		}
		gomega.Expect(succeeds(f.ctl.run("status"))).To(gomega.And(haveLineWith("quota", "(96%)"), haveLineWith("Next:", "quota", "etcdctl compact")))

		ginkgo.By("filling the rest")
		f.eventually(put).Should(gomega.MatchError(rpctypes.ErrNoSpace))
		shown := succeeds(f.ctl.run("status"))
		gomega.Expect(shown).To(gomega.And(haveLineWith("Alarm:", "NOSPACE"), haveLineWith("Next:", "etcdctl compact", "etcdctl alarm disarm")))

		var revision int64
		got(fmt.Sscanf(regexp.MustCompile(`etcdctl compact --physical \d+`).FindString(shown), "etcdctl compact --physical %d", &revision))
		ginkgo.By("doing what the status says")
		got(f.client().Compact(f.ctx(), revision, clientv3.WithCompactPhysical()))
		got(f.client().AlarmDisarm(f.ctx(), new(clientv3.AlarmMember)))
		must(put())
		f.eventually(func() string { return succeeds(f.ctl.run("status")) }).
			Should(gomega.And(haveLineWith("nothing to do"), gomega.Not(gomega.ContainSubstring("NOSPACE"))))
		f.check.finish()
	})
}
