package scenarios

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/onsi/gomega"

	"github.com/rungkv/rung/conformance/internal/faults"
	"github.com/rungkv/rung/internal/check"
	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/internal/load"
)

// migrateAfterKillSpecs go back to an older release after a crash, and never start
// the newer one again.
func (s *suite) migrateAfterKillSpecs() {
	// goBack migrates every member, and starts it on the build that it had.
	goBack := func(f *fixture, k *killedCluster, target cluster.Release) {
		for _, m := range f.cluster.Members() {
			unchanged(m, func() { succeeds(f.offline.run(m, "migrate", "--target-version", string(target), "--dry-run")) })
			f.offline.migrate(target, m)
			gomega.Expect(cluster.ReleaseOf(f.offline.inspect(m).Log.OldestReader).Compare(target)).To(gomega.BeNumerically("<=", 0))
			m.Binary = got(k.build.Release(target))
		}
		must(f.cluster.Start(f.ctx()))
		f.versions.expectAllAt(cluster.Settled(target))
	}
	// upgrade goes to the newest release of the cluster's build.
	upgrade := func(f *fixture, k *killedCluster) cluster.Release {
		newest := slices.MaxFunc(k.build.Releases(), cluster.Release.Compare)
		for _, m := range f.leaderLast() {
			must(m.Replace(f.ctx(), got(k.build.Release(newest))))
		}
		f.versions.awaitSettled(newest)
		return newest
	}

	for _, from := range []cluster.Release{v36, v34} {
		text := fmt.Sprintf("migrates to %s after a kill, with the upgrade from it only in some members' logs", from)
		s.afterKillSpec(text, tags(when(from == v34, Quick)), func(f *fixture, k *killedCluster) {
			members := k.start(from, withEagerCheckpoints()).Members()
			newest := upgrade(f, k)
			f.load.start(load.Config{})
			useStoredForms(f)
			awaitStoredForms(f, newest)
			must(members[0].Stop(f.ctx()))
			f.load.awaitTraffic()
			k.kill(members[1], members[2])
			gomega.Expect(cluster.ReleaseOf(f.offline.inspect(members[1]).Log.TailReader)).NotTo(gomega.Equal(v34), "its tail holds no lease checkpoint")
			goBack(f, k, from)
			f.load.awaitTraffic()
			f.check.finish()
		})
	}

	s.afterKillSpec("migrates a lone member after a kill, and after kills of the migration", nil, func(f *fixture, k *killedCluster) {
		m := k.start(v34, withSize(1), withEagerCheckpoints()).Members()[0]
		upgrade(f, k)
		useStoredForms(f)
		want := f.check.state()
		k.kill(m)
		gomega.Expect(succeeds(f.offline.run(m, "migrate", "--target-version=3.4", "--dry-run"))).To(haveLineWith("entries kept: 0"))
		for _, step := range []cluster.Step{cluster.ReplayBatch, cluster.OfflineBatch, cluster.OfflineMarked} {
			f.offline.killMigrate(m, step, "--target-version=3.4")
		}
		goBack(f, k, v34)
		f.check.expectState(want)
	})

	s.afterKillSpec("migrates after a kill, with the growth of the cluster only in its founder's log", nil, func(f *fixture, k *killedCluster) {
		founder := k.start(v36, withSize(1)).Members()[0]
		settings := founder.Settings
		settings.Name = ""
		regrow(f, settings)
		storeHistory(f)
		want := f.check.state()
		k.kill(founder)
		goBack(f, k, v35)
		f.admin.awaitVoters(3)
		f.members.moveLeader(founder)
		f.check.expectState(want)
	})

	s.afterKillSpec("migrates back after a kill that follows an offline upgrade", nil, func(f *fixture, k *killedCluster) {
		c := k.start(v35)
		must(c.Stop(f.ctx()))
		for _, m := range c.Members() {
			m.Binary = got(k.build.Release(v36))
			succeeds(got(m.Offline(f.ctx(), m.Binary, "migrate", "--data-dir", m.DataDir(), "--target-version=3.6")))
		}
		k.copyBackends()
		must(c.Start(f.ctx()))
		storeHistory(f)
		want := f.check.state()
		must(c.Members()[0].Stop(f.ctx()))
		k.kill(c.Members()[1:]...)
		goBack(f, k, v35)
		f.check.expectState(want)
		f.versions.roll(v36)
	})

	s.afterKillSpec("migrates a deposed leader without applying the entries that its successor replaces", nil, func(f *fixture, k *killedCluster) {
		c := k.start(v36, withProxies, withSlowElections)
		members := f.leaderLast()
		deposed, client := members[2], got(members[2].Client(f.ctx()))
		got(client.Put(f.ctx(), "acknowledged", "before"))
		must(c.Isolate(deposed))
		answered := make(chan error)
		writing, giveUp := context.WithCancel(f.ctx())
		go func() { answered <- errorOf(client.Put(writing, "never committed", "")) }()
		f.eventually(func() bool { return logHolds(deposed, "never committed") }).Should(gomega.BeTrue())
		deposed.Kill()
		giveUp()
		gomega.Expect(<-answered).To(gomega.HaveOccurred())
		got(got(f.leader().Client(f.ctx())).Put(f.ctx(), "acknowledged", "after"))
		want := got(check.Observe(f.ctx(), f.leader()))
		k.kill(members...)
		c.Heal()
		goBack(f, k, v35)
		f.check.expectContents(want)
	})
}

// withSlowElections gives a leader that is cut off a second in which it still appends.
func withSlowElections(c *cluster.Config) { c.Heartbeat = 100 * time.Millisecond }

func logHolds(m *cluster.Member, key string) bool {
	return got(faults.ReadLog(m.DataDir())).HasKey(key)
}
