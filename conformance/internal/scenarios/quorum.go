package scenarios

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/check"
	"github.com/rungkv/rung/internal/cluster"
)

const forceFlag = "--force-new-cluster"

// lostQuorumSpecs get the data out of one member, when the others are gone.
func (s *suite) lostQuorumSpecs() {
	s.survivorBackupSpecs()
	s.forceSpecs()
	s.leftoverFlagSpecs()
}

// loseAllButOne writes to a cluster of three on a release, and kills it. It returns
// a follower, on the newest binary, whose log alone holds what the cluster served.
func loseAllButOne(f *fixture, k *killedCluster, release cluster.Release, options ...option) (*cluster.Member, check.View) {
	ginkgo.GinkgoHelper()
	c := k.start(release, options...)
	storeHistory(f)
	if c.ClientConfig().Username != "" {
		addAlice(f)
	}
	for i := range 20 {
		f.kv.put(fmt.Sprint("one/by/one/", i), "value")
	}
	want, survivor := f.check.state(), f.leaderLast()[0]
	k.kill(survivor)
	survivor.Binary = f.binary(f.newest())
	return survivor, want
}

// expectRestored checks a backup by restoring it as a cluster of one.
func expectRestored(f *fixture, backup string, want check.View, options ...option) {
	ginkgo.GinkgoHelper()
	f.cluster.Kill()
	f.setup.createSingle(options...)
	f.backups.restoreAll(backup)
	f.check.expectRecovered(want)
}

func (s *suite) survivorBackupSpecs() {
	s.afterKillSpec("backs up a stopped member with no login, and changes nothing", tags(Quick), func(f *fixture, k *killedCluster) {
		survivor, want := loseAllButOne(f, k, v36, withAuth)
		backup := filepath.Join(f.dir, "backup.db")
		save := func() cluster.Exit {
			return f.backups.command(survivor, "save", "--data-dir", survivor.DataDir(), backup)
		}
		unchanged(survivor, func() {
			for _, step := range []cluster.Step{cluster.ReplayBatch, cluster.BackupWritten} {
				must(survivor.Arm(step))
				gomega.Expect(save()).To(gomega.HaveField("Signal", syscall.SIGKILL))
				gomega.Expect(backup).NotTo(gomega.BeAnExistingFile())
			}
			gomega.Expect(succeeds(save())).To(haveLineWith("Saved", fmt.Sprint(len(want.Keys), " keys")))
		})
		gomega.Expect(filepath.Glob(backup + "*")).To(gomega.ConsistOf(backup))
		expectRestored(f, backup, want, withAuth)
		expectAlice(f)
	})
}

// expectAlice checks that the user of addAlice still has a role.
func expectAlice(f *fixture) {
	ginkgo.GinkgoHelper()
	gomega.Expect(got(f.client().UserGet(f.ctx(), "alice")).Roles).NotTo(gomega.BeEmpty())
}

// force starts a member as the only one of a new cluster, and leaves it the flag.
func force(f *fixture, survivor *cluster.Member) {
	ginkgo.GinkgoHelper()
	ginkgo.By("forcing a new cluster on " + survivor.Name)
	f.cluster.KeepOnly(survivor)
	survivor.Flags = append(slices.Clone(survivor.Flags), forceFlag)
	must(survivor.Restart(f.ctx()))
}

func clusterID(f *fixture, m *cluster.Member) uint64 {
	ginkgo.GinkgoHelper()
	return got(m.Status(f.ctx())).Header.GetClusterId()
}

// regrow adds two members, and shows that they are a quorum.
func regrow(f *fixture, settings cluster.Settings) {
	ginkgo.GinkgoHelper()
	ginkgo.By("growing the cluster again")
	first := f.cluster.Members()[0]
	for range 2 {
		got(f.cluster.Join(f.ctx(), settings, cluster.Voter))
	}
	expectListed(f)
	for _, m := range slices.Backward(f.cluster.Members()) {
		must(f.cluster.MoveLeader(f.ctx(), m))
	}
	first.Kill()
	f.leader()
	f.members.restart(first)
}

func (s *suite) forceSpecs() {
	s.afterKillSpec("forces a new cluster with all of the survivor's data, which grows again", tags(Quick), func(f *fixture, k *killedCluster) {
		survivor, want := loseAllButOne(f, k, v36, withAuth)
		force(f, survivor)
		expectListed(f)
		f.check.expectRecovered(want)
		expectAlice(f)
		_, err := f.dial(clientv3.Config{Endpoints: f.cluster.Endpoints()}).Get(f.ctx(), "one/by/one/0")
		gomega.Expect(err).To(gomega.HaveOccurred(), "auth is off")

		regrow(f, f.settings(s.newest()))
		f.versions.awaitSettled(s.newest())
		f.check.expectRecovered(want)
	})

	s.afterKillSpec("finishes forcing a new cluster after a kill at each step", nil, func(f *fixture, k *killedCluster) {
		survivor, want := loseAllButOne(f, k, v36)
		f.cluster.KeepOnly(survivor)
		for _, step := range []cluster.Step{cluster.ForceStamped, cluster.ReplayBatch, cluster.ForceReplayed, cluster.ForceFinished} {
			survivor.Flags = []string{forceFlag}
			must(survivor.Arm(step))
			must(survivor.Start())
			f.members.awaitFailpoint(survivor)
			if survivor.Flags = nil; step != cluster.ForceFinished {
				refuses(got(survivor.StartRefused(f.ctx())), "interrupted", forceFlag)
			}
		}
		force(f, survivor)
		f.check.expectRecovered(want)
	})

	s.afterKillSpec("keeps a forced cluster apart from the old members, when they return", nil, func(f *fixture, k *killedCluster) {
		survivor, _ := loseAllButOne(f, k, v36)
		old := slices.DeleteFunc(f.cluster.Members(), func(m *cluster.Member) bool { return m == survivor })
		force(f, survivor)
		f.kv.put("side", "new")
		want := f.check.state()
		for _, m := range old {
			must(m.Start())
		}
		got(got(old[0].Client(f.ctx())).Put(f.ctx(), "side", "old"))
		f.eventually(old[0].Log).Should(haveLineWith("cluster ID mismatch"))
		gomega.Expect(clusterID(f, old[0])).NotTo(gomega.Equal(clusterID(f, survivor)))
		f.check.expectState(want)
	})

	s.spec("forces a new cluster on a learner, by a variable, and on a removed member, by a file", nil, func(f *fixture) {
		c := f.setup.start(s.newest())
		learner, removed := got(c.Join(f.ctx(), f.settings(s.newest()), cluster.Learner)), f.leaderLast()[0]
		if removed == learner {
			removed = f.leaderLast()[1]
		}
		storeHistory(f)
		want := f.check.state()
		removed.AllowExit()
		got(f.client().MemberRemove(f.ctx(), removed.ID()))
		got(removed.AwaitExit(f.ctx()))
		c.Kill()

		c.KeepOnly(learner)
		learner.Env = []string{"ETCD_FORCE_NEW_CLUSTER=true"}
		f.members.restart(learner)
		expectListed(f)
		f.check.expectRecovered(want)

		c.KeepOnly(removed)
		removed.Flags = []string{asConfigFile(f, append(removed.Args(), forceFlag+"=true"))}
		f.members.restart(removed)
		expectListed(f)
		f.check.expectRecovered(want)
	})

	s.spec("forces a new cluster on a directory that has moved to another address", nil, func(f *fixture) {
		source := f.setup.start(s.newest()).Members()[0]
		storeHistory(f)
		want := f.check.state()
		f.cluster.Kill()

		moved := f.setup.createSingle()
		must(os.CopyFS(moved.DataDir(), os.DirFS(source.DataDir())))
		force(f, moved)
		gomega.Expect(moved.Log()).To(haveLineWith(fmt.Sprintf("etcdctl member update %x --peer-urls=%s", moved.ID(), moved.PeerURL())))
		got(f.client().MemberUpdate(f.ctx(), moved.ID(), []string{moved.PeerURL()}))
		regrow(f, f.settings(s.newest()))
		f.check.expectRecovered(want)
	})

	s.spec("forces a new cluster in the middle of a downgrade, and finishes that", nil, func(f *fixture) {
		c := f.setup.start(s.newest())
		f.kv.fill(severalBatches)
		want, survivor := f.check.state(), f.leaderLast()[0]
		must(survivor.Arm(cluster.MigrationBatch))
		got(got(f.leader().Client(f.ctx())).Downgrade(f.ctx(), clientv3.DowngradeEnable, string(s.oldest())))
		f.members.awaitFailpoint(survivor)
		force(f, survivor)
		must(c.AwaitVersions(f.ctx(), cluster.Versions{Cluster: s.oldest(), Storage: s.oldest()}))
		f.versions.roll(s.oldest())
		f.check.expectRecovered(want)
	})
}

func (s *suite) leftoverFlagSpecs() {
	s.spec("does not split a regrown cluster whose members all have the flag, and forces again when asked", nil, func(f *fixture) {
		survivor := f.setup.start(s.newest()).Members()[0]
		f.kv.put("first", "life")
		f.check.state()
		force(f, survivor)
		id, settings := clusterID(f, survivor), f.settings(s.newest())
		settings.Flags = []string{forceFlag}
		regrow(f, settings)
		for _, m := range f.cluster.Members() {
			f.members.restart(m)
			gomega.Expect(m.Log()).To(haveLineWith("warn", forceFlag+" is ignored"))
			gomega.Expect(clusterID(f, m)).To(gomega.Equal(id))
		}
		f.kv.put("second", "life")
		expectListed(f)
		want := f.check.state()

		survivor.Flags = nil
		f.members.restart(survivor)
		force(f, survivor)
		gomega.Expect(clusterID(f, survivor)).NotTo(gomega.Equal(id))
		expectListed(f)
		f.check.expectRecovered(want)
	})

	s.spec("forces a new cluster on a member that has just been restored alone, and not on one of three", nil, func(f *fixture) {
		c := f.setup.start(s.newest())
		storeHistory(f)
		want, backup, m := f.check.state(), f.backups.save(), c.Members()[0]
		c.Kill()
		must(m.Wipe())
		succeeds(f.backups.tryRestore(m, backup))
		m.Flags = []string{forceFlag}
		refuses(got(m.StartRefused(f.ctx())), forceFlag, "would split")

		// k3s and OpenShift restore one member, and start it with the flag.
		m.Flags = nil
		must(m.Wipe())
		succeeds(f.backups.tryRestore(m, backup, "--initial-cluster="+m.Name+"="+m.PeerURL()))
		force(f, m)
		regrow(f, f.settings(s.newest()))
		f.check.expectRecovered(want)
	})
}
