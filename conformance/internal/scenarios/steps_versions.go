package scenarios

import (
	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/cluster"
)

// versionSteps changes and checks the cluster's version through etcd's API.
type versionSteps struct {
	*scope
	load    *workload
	members *memberSteps
}

// roll replaces every member, the leader last, and waits for the cluster to
// settle on the release.
func (v *versionSteps) roll(release cluster.Release) {
	ginkgo.GinkgoHelper()
	v.members.replace(release, v.leaderLast()...)
	v.awaitSettled(release)
	v.load.awaitTraffic()
}

// enableDowngrade calls etcd's Downgrade API, and waits until every binary can
// be replaced.
func (v *versionSteps) enableDowngrade(target cluster.Release) {
	ginkgo.GinkgoHelper()
	ginkgo.By("enabling a downgrade to " + string(target))
	got(v.client().Downgrade(v.ctx(), clientv3.DowngradeValidate, string(target)))
	got(v.client().Downgrade(v.ctx(), clientv3.DowngradeEnable, string(target)))
	must(v.cluster.AwaitVersions(v.ctx(), cluster.Versions{Cluster: target, Storage: target}))
	v.load.awaitTraffic()
}

// downgrade goes down to a release, and waits for the downgrade to end.
func (v *versionSteps) downgrade(target cluster.Release) {
	ginkgo.GinkgoHelper()
	v.enableDowngrade(target)
	v.roll(target)
	for _, m := range v.cluster.Running() {
		v.eventually(func() bool { return got(m.Status(v.ctx())).DowngradeInfo.GetEnabled() }).
			Should(gomega.BeFalse(), "the downgrade has not ended on %s", m)
	}
}

func (v *versionSteps) awaitSettled(release cluster.Release) {
	ginkgo.GinkgoHelper()
	must(v.cluster.AwaitVersions(v.ctx(), cluster.Settled(release)))
}

// expectClusterAt checks the cluster and storage version of each running
// member, without waiting.
func (v *versionSteps) expectClusterAt(release cluster.Release) {
	ginkgo.GinkgoHelper()
	for _, m := range v.cluster.Running() {
		versions := got(m.Versions(v.ctx()))
		gomega.Expect(versions).To(gomega.Equal(cluster.Versions{Binary: versions.Binary, Cluster: release, Storage: release}), "member %s", m)
	}
}

// expectAllAt checks every member's versions, without waiting.
func (v *versionSteps) expectAllAt(want cluster.Versions) {
	ginkgo.GinkgoHelper()
	for _, m := range v.cluster.Members() {
		gomega.Expect(m.Versions(v.ctx())).To(gomega.Equal(want), "member %s", m)
	}
}
