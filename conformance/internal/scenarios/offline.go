package scenarios

import (
	"fmt"

	"github.com/onsi/gomega"

	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/modules/server/admin"
)

func (s *suite) offlineSpecs() {
	for _, p := range s.pairs() {
		text := fmt.Sprintf("migrates from %s to %s and back, and the target starts", p.older, p.newer)
		s.spec(text, tags(p.up(), p.down(), when(p.widest, Quick)), func(f *fixture) {
			c := f.setup.start(p.older, withEndlessLog(), withEagerCheckpoints())
			for _, target := range []cluster.Release{p.newer, p.older} {
				useStoredForms(f)
				before := f.check.state()
				must(c.Stop(f.ctx()))
				f.offline.migrate(target, c.Members()...)
				must(c.Start(f.ctx()))
				f.versions.expectAllAt(cluster.Settled(target))
				f.check.expectState(before)
			}
			f.check.finish()
		})
	}
	s.offlineGuardSpecs()
	s.offlineKillSpecs()
	s.migrateAfterKillSpecs()
}

func (s *suite) offlineGuardSpecs() {
	older, newer := s.oldest(), s.newest()
	target := "--target-version=" + string(older)

	s.spec("refuses a directory in use, and changes nothing in a dry run or an inspection", tags(Quick), func(f *fixture) {
		m := f.setup.start(newer, withSize(1)).Members()[0]
		f.kv.fill(10)
		f.kv.compact()
		before := f.check.state()
		shown := got(f.admin.on(m).Status(f.ctx())).Members[0]
		refuses(f.offline.run(m, "migrate", target), "in use")
		refuses(f.offline.run(m, "migrate", target, "--dry-run"), "in use")

		f.members.restart(m)
		m.Kill()
		unchanged(m, func() {
			found := f.offline.inspect(m)
			gomega.Expect(cluster.ReleaseOf(found.Storage)).To(gomega.Equal(newer))
			gomega.Expect(cluster.ReleaseOf(found.State.Cluster)).To(gomega.Equal(newer))
			gomega.Expect(found.Backend).To(gomega.BeEquivalentTo(shown.Backend))
			gomega.Expect(found.Consensus).To(gomega.BeEquivalentTo(shown.Consensus))
			gomega.Expect(succeeds(f.offline.run(m, "inspect"))).To(haveLineWith("Oldest release that reads the log", string(older)))

			report := succeeds(f.offline.run(m, "migrate", target, "--dry-run"))
			gomega.Expect(report).To(haveLineWith("rewrite", "compressed_payload", "10 of"))
			gomega.Expect(report).To(haveLineWith("drop table", "hashes"))
			gomega.Expect(report).To(haveLineWith("disk needed"))
			refuses(f.offline.run(m, "migrate", "--target-version=3.3"), "3.3")
			refuses(got(m.Offline(f.ctx(), f.binary(older), "migrate", "--data-dir", m.DataDir(), target)), string(newer))
		})
		f.members.restart(m)
		f.check.expectState(before)
	})

	s.spec("keeps a member that was not migrated apart, until it is", nil, func(f *fixture) {
		members := f.setup.start(newer).Members()
		f.kv.fill(10)
		must(f.cluster.Stop(f.ctx()))
		forgotten := members[2]
		f.offline.migrate(older, members[:2]...)
		for _, m := range members {
			must(m.Start())
		}
		f.eventually(forgotten.Log).Should(haveLineWith("different offline migrations", "rung migrate"))
		got(got(members[0].Client(f.ctx())).Put(f.ctx(), "without", "it"))
		gomega.Expect(forgotten.Metric(f.ctx(), "etcd_server_has_leader")).To(gomega.BeZero())

		must(forgotten.Stop(f.ctx()))
		f.offline.migrate(older, forgotten)
		f.members.restart(forgotten)
		f.admin.awaitIdle(older)
		f.check.finish()
	})
}

func (s *suite) offlineKillSpecs() {
	older, newer := s.oldest(), s.newest()

	for _, d := range (pair{older: older, newer: newer}).directions() {
		text := fmt.Sprintf("loses nothing in %s of members that stopped at different entries, with migrations killed", d.name)
		s.spec(text, tags(d.label, when(d.to == older, Quick)), func(f *fixture) {
			c := f.setup.startLoaded(d.from)
			f.kv.fill(10)
			for ttl := range int64(3) {
				f.kv.leaseWithoutRenewal(fmt.Sprint("expiring/", ttl), 1+ttl)
			}
			members := f.leaderLast()
			must(members[0].Stop(f.ctx()))
			f.eventually(func() int { return f.kv.count("expiring/") }).Should(gomega.BeNumerically("<", 3))
			f.load.awaitTraffic()
			members[1].Kill()
			must(members[2].Stop(f.ctx()))
			gomega.Expect(f.offline.inspect(members[0]).State.Applied).To(gomega.BeNumerically("<", f.offline.inspect(members[2]).State.Applied))

			target := "--target-version=" + string(d.to)
			f.offline.killMigrate(members[1], cluster.OfflineBatch, target)
			f.members.expectRefusedOn(members[1], f.binary(newer), "repeat `rung migrate", string(d.to))
			f.offline.killMigrate(members[2], cluster.OfflineMarked, target)
			f.offline.migrate(d.to, members...)

			must(c.Start(f.ctx()))
			f.versions.expectAllAt(cluster.Settled(d.to))
			f.eventually(func() int { return f.kv.count("expiring/") }).Should(gomega.BeZero())
			f.load.awaitTraffic()
			f.check.finish()
			expectSameEvents(f)
		})
	}

	s.spec("finishes what an online downgrade began", nil, func(f *fixture) {
		c := f.setup.start(newer)
		f.kv.fill(severalBatches)
		before := f.check.state()
		killLeaderAt(f, cluster.MigrationBatch, func(c *admin.Client) { beginDowngrade(f, c, older) })
		must(c.AwaitVersions(f.ctx(), cluster.Versions{Storage: older}))
		must(c.Stop(f.ctx()))

		for _, m := range c.Members() {
			succeeds(f.offline.run(m, "migrate", "--target-version", string(older), "--mark"))
			m.Binary = f.binary(older)
		}
		must(c.Start(f.ctx()))
		gomega.Expect(f.admin.awaitIdle(older).Downgrading).To(gomega.BeFalse())
		f.check.expectState(before)
	})
}
