package scenarios

import (
	"fmt"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/conformance/cluster"
)

// The steps that operators take, each followed by some traffic.

func (w *world) leader() *cluster.Member {
	ginkgo.GinkgoHelper()
	return got(w.cluster.Leader(w.step()))
}

// leaderLast returns the members, followers first.
func (w *world) leaderLast() []*cluster.Member {
	ginkgo.GinkgoHelper()
	return got(w.cluster.LeaderLast(w.step()))
}

func (w *world) moveLeader(to *cluster.Member) {
	ginkgo.GinkgoHelper()
	ginkgo.By("making " + to.Name + " the leader")
	must(w.cluster.MoveLeader(w.step(), to))
	w.traffic()
}

// restart starts each member in turn, after a SIGTERM if it is running.
func (w *world) restart(members ...*cluster.Member) {
	ginkgo.GinkgoHelper()
	for _, m := range members {
		ginkgo.By("restarting " + m.Name)
		must(m.Restart(w.step()))
		w.traffic()
	}
}

// replace restarts each member in turn on a release.
func (w *world) replace(release cluster.Release, members ...*cluster.Member) {
	ginkgo.GinkgoHelper()
	for _, m := range members {
		ginkgo.By(fmt.Sprintf("replacing %s with %s", m, release))
		must(m.Replace(w.step(), w.binary(release)))
		w.traffic()
	}
}

// roll replaces every member, the leader last, and waits for the cluster to
// settle on the release.
func (w *world) roll(release cluster.Release) {
	ginkgo.GinkgoHelper()
	w.replace(release, w.leaderLast()...)
	w.awaitSettled(release)
	w.traffic()
}

// enableDowngrade calls etcd's Downgrade API, and waits until every binary can
// be replaced.
func (w *world) enableDowngrade(target cluster.Release) {
	ginkgo.GinkgoHelper()
	ginkgo.By("enabling a downgrade to " + string(target))
	got(w.client().Downgrade(w.step(), clientv3.DowngradeValidate, string(target)))
	got(w.client().Downgrade(w.step(), clientv3.DowngradeEnable, string(target)))
	must(w.cluster.AwaitVersions(w.step(), cluster.Versions{Cluster: target, Storage: target}))
	w.traffic()
}

// downgrade goes down to a release, and waits for the downgrade to end.
func (w *world) downgrade(target cluster.Release) {
	ginkgo.GinkgoHelper()
	w.enableDowngrade(target)
	w.roll(target)
	for _, m := range w.cluster.Running() {
		w.eventually(func() bool { return got(m.Status(w.step())).DowngradeInfo.GetEnabled() }).
			Should(gomega.BeFalse(), "the downgrade has not ended on %s", m)
	}
}

func (w *world) awaitSettled(release cluster.Release) {
	ginkgo.GinkgoHelper()
	must(w.cluster.AwaitVersions(w.step(), cluster.Settled(release)))
}

// expectClusterAt checks the cluster and storage version of each running
// member, without waiting.
func (w *world) expectClusterAt(release cluster.Release) {
	ginkgo.GinkgoHelper()
	for _, m := range w.cluster.Running() {
		versions := got(m.Versions(w.step()))
		gomega.Expect(versions).To(gomega.Equal(cluster.Versions{Binary: versions.Binary, Cluster: release, Storage: release}), "member %s", m)
	}
}

// catchUpBySnapshot keeps a member away until the others have cut the log that
// it needs, and starts it again. The cluster needs withShortLog and a load.
func (w *world) catchUpBySnapshot(m *cluster.Member) {
	ginkgo.GinkgoHelper()
	ginkgo.By("keeping " + m.Name + " away until it needs a snapshot")
	must(m.Stop(w.step()))
	must(w.load.AwaitWrites(w.step(), 150))
	logged := len(m.Log())
	w.restart(m)
	w.eventually(func() string { return m.Log()[logged:] }).Should(gomega.MatchRegexp(`(installed|applied) (a )?snapshot`))
}
