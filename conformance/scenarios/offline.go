package scenarios

import (
	"fmt"
	"syscall"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"github.com/rungkv/rung/conformance/cluster"
	"github.com/rungkv/rung/modules/server/admin"
)

func (s *suite) offlineSpecs() {
	for _, p := range s.pairs() {
		text := fmt.Sprintf("migrates from %s to %s and back, and the target starts", p.older, p.newer)
		s.spec(text, tags(p.up(), p.down(), when(p.widest, Quick)), func(w *world) {
			c := w.start(p.older, withEndlessLog(), withEagerCheckpoints())
			for _, target := range []cluster.Release{p.newer, p.older} {
				w.useStoredForms()
				before := w.state()
				must(c.Stop(w.step()))
				if target == p.older {
					w.emptyTails()
				}
				w.migrate(target, c.Members()...)
				must(c.Start(w.step()))
				w.expectAllAt(cluster.Settled(target))
				w.expectState(before)
			}
			w.finish()
		})
	}
	s.offlineGuardSpecs()
	s.offlineKillSpecs()
}

func (s *suite) offlineGuardSpecs() {
	older, newer := s.oldest(), s.newest()
	target := "--target-version=" + string(older)

	s.spec("refuses a directory in use, and changes nothing in a dry run or an inspection", tags(Quick), func(w *world) {
		m := w.start(newer, withSize(1)).Members()[0]
		w.fill(10)
		w.compact()
		before := w.state()
		shown := got(w.admin(m).Status(w.step())).Members[0]
		refuses(w.offline(m, "migrate", target), "in use")
		refuses(w.offline(m, "migrate", target, "--dry-run"), "in use")

		w.restart(m)
		m.Kill()
		unchanged(m, func() {
			found := w.inspect(m)
			gomega.Expect(cluster.ReleaseOf(found.Storage)).To(gomega.Equal(newer))
			gomega.Expect(cluster.ReleaseOf(found.State.Cluster)).To(gomega.Equal(newer))
			gomega.Expect(found.Backend).To(gomega.BeEquivalentTo(shown.Backend))
			gomega.Expect(found.Consensus).To(gomega.BeEquivalentTo(shown.Consensus))
			gomega.Expect(succeeds(w.offline(m, "inspect"))).To(haveLineWith("Oldest release that reads the log", string(older)))

			report := succeeds(w.offline(m, "migrate", target, "--dry-run"))
			gomega.Expect(report).To(haveLineWith("rewrite", "compressed_payload", "10 of"))
			gomega.Expect(report).To(haveLineWith("drop table", "hashes"))
			gomega.Expect(report).To(haveLineWith("disk needed"))
			refuses(w.offline(m, "migrate", "--target-version=3.3"), "3.3")
			refuses(got(m.Offline(w.step(), w.binary(older), "migrate", "--data-dir", m.DataDir(), target)), string(newer))
		})
		w.restart(m)
		w.expectState(before)
	})

	s.spec("keeps a member that was not migrated apart, until it is", nil, func(w *world) {
		members := w.start(newer).Members()
		w.fill(10)
		must(w.cluster.Stop(w.step()))
		forgotten := members[2]
		w.migrate(older, members[:2]...)
		for _, m := range members {
			must(m.Start())
		}
		w.eventually(forgotten.Log).Should(haveLineWith("different offline migrations", "rung migrate"))
		got(got(members[0].Client(w.step())).Put(w.step(), "without", "it"))
		gomega.Expect(forgotten.Metric(w.step(), "etcd_server_has_leader")).To(gomega.BeZero())

		must(forgotten.Stop(w.step()))
		w.migrate(older, forgotten)
		w.restart(forgotten)
		w.awaitRest(older)
		w.finish()
	})

	s.spec("gives the target's verdict on what only the log's tail holds, and loses nothing by refusing", nil, func(w *world) {
		// A leader that has lost its followers goes on appending for an election timeout.
		c := w.start(v35, withEagerCheckpoints(), func(c *cluster.Config) { c.Heartbeat = 200 * time.Millisecond })
		w.restart(w.leaderLast()...)
		w.neglectLease("leased", longTTL)
		before := w.state()
		members := w.leaderLast()
		leader := members[2]
		members[0].Kill()
		members[1].Kill()
		w.eventually(func() (float64, error) { return leader.Metric(w.step(), "etcd_server_is_leader") }).Should(gomega.BeZero())
		must(leader.Stop(w.step()))

		gomega.Expect(cluster.ReleaseOf(w.inspect(leader).Log.TailReader)).To(gomega.Equal(v35))
		unchanged(leader, func() {
			refuses(w.offline(leader, "migrate", "--target-version=3.4", "--dry-run"), "not yet applied", "needs release 3.5")
			refuses(w.offline(leader, "migrate", "--target-version=3.4"), "not yet applied", "needs release 3.5")
		})
		w.expectRefusedOn(leader, w.binary(v34), "3.5", "downgrade")

		must(c.Start(w.step()))
		w.expectState(before)
		w.downgrade(v34)
		w.expectState(before)
	})
}

func (s *suite) offlineKillSpecs() {
	older, newer := s.oldest(), s.newest()

	for _, d := range (pair{older: older, newer: newer}).directions() {
		text := fmt.Sprintf("loses nothing in %s of members that stopped at different entries, with migrations killed", d.name)
		s.spec(text, tags(d.label, when(d.to == older, Quick)), func(w *world) {
			c := w.startLoaded(d.from)
			// A clean stop makes the founding's version transitions durable.
			w.restart(w.leaderLast()...)
			w.fill(10)
			for ttl := range int64(3) {
				w.neglectLease(fmt.Sprint("expiring/", ttl), 1+ttl)
			}
			members := w.leaderLast()
			must(members[0].Stop(w.step()))
			w.eventually(func() int { return w.count("expiring/") }).Should(gomega.BeNumerically("<", 3))
			w.traffic()
			members[1].Kill()
			must(members[2].Stop(w.step()))
			gomega.Expect(w.inspect(members[0]).State.Applied).To(gomega.BeNumerically("<", w.inspect(members[2]).State.Applied))

			target := "--target-version=" + string(d.to)
			w.killOffline(members[1], cluster.OfflineBatch, target)
			w.expectRefusedOn(members[1], w.binary(newer), "repeat `rung migrate", string(d.to))
			w.killOffline(members[2], cluster.OfflineMarked, target)
			w.migrate(d.to, members...)

			must(c.Start(w.step()))
			w.expectAllAt(cluster.Settled(d.to))
			w.eventually(func() int { return w.count("expiring/") }).Should(gomega.BeZero())
			w.traffic()
			w.finish()
			w.expectSameEvents()
		})
	}

	s.spec("finishes what an online downgrade began", nil, func(w *world) {
		c := w.start(newer)
		w.fill(severalBatches)
		before := w.state()
		w.killLeaderAt(cluster.MigrationBatch, func(c *admin.Client) { w.lower(c, older) })
		must(c.AwaitVersions(w.step(), cluster.Versions{Storage: older}))
		must(c.Stop(w.step()))

		for _, m := range c.Members() {
			succeeds(w.offline(m, "migrate", "--target-version", string(older), "--mark"))
			m.Binary = w.binary(older)
		}
		must(c.Start(w.step()))
		gomega.Expect(w.awaitRest(older).Downgrading).To(gomega.BeFalse())
		w.expectState(before)
	})
}

// emptyTails does to a stopped cluster what the downgrade guide advises. With
// eager checkpoints, the last member to stop has nearly always logged one that
// it could not commit.
func (w *world) emptyTails() {
	ginkgo.GinkgoHelper()
	for _, m := range w.cluster.Members() {
		m.Flags = []string{"--enable-lease-checkpoint=false"}
	}
	must(w.cluster.Start(w.step()))
	must(w.cluster.AwaitReady(w.step()))
	must(w.cluster.Stop(w.step()))
}

// migrate takes stopped members to a release, and gives them its binary.
func (w *world) migrate(target cluster.Release, members ...*cluster.Member) {
	ginkgo.GinkgoHelper()
	for _, m := range members {
		succeeds(w.offline(m, "migrate", "--target-version", string(target)))
		m.Binary = w.binary(target)
	}
}

// killOffline runs "rung migrate" until it dies at a step.
func (w *world) killOffline(m *cluster.Member, step cluster.Step, flags ...string) {
	ginkgo.GinkgoHelper()
	must(m.Arm(step))
	exit := w.offline(m, "migrate", flags...)
	gomega.Expect(exit.Signal).To(gomega.Equal(syscall.SIGKILL), "%s", exit)
}
