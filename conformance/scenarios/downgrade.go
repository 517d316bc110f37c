package scenarios

import (
	"fmt"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/conformance/cluster"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/admin"
)

// withEndlessLog keeps members from ever cutting their logs by themselves.
func withEndlessLog() option { return withFlags("--snapshot-count=100000000") }

func (s *suite) downgradeSpecs() {
	s.preflightSpecs()
	s.migrationSpecs()
	s.cancelSpecs()
}

func (s *suite) preflightSpecs() {
	older, newer := s.oldest(), s.newest()

	s.spec("reports each member's work in a dry run, and is blocked by a dead one", tags(Quick), func(w *world) {
		w.start(newer, withEagerCheckpoints())
		w.useStoredForms()
		w.awaitStoredForms(newer)
		before := w.state()

		verdict := w.preflight(older)
		gomega.Expect(verdict.Members).To(gomega.HaveLen(3))
		for _, m := range verdict.Members {
			gomega.Expect(m.Reachable).To(gomega.BeTrue())
			gomega.Expect(m.Rewritten.Rows).To(gomega.BeEquivalentTo(w.count(filledPrefix)))
			gomega.Expect(m.Dropped.Rows).To(gomega.BeEquivalentTo(2), "one checkpoint and one hash")
			gomega.Expect(m.DiskNeeded).To(gomega.BeNumerically(">", m.Rewritten.Bytes))
		}
		refuses(w.ctl("downgrade", "3.3", "--dry-run"), "3.3", "as far as "+string(older))

		dead := w.leaderLast()[0]
		dead.Kill()
		for _, flags := range [][]string{{"--dry-run"}, nil} {
			exit := w.ctl(append([]string{"downgrade", string(older)}, flags...)...)
			refuses(exit, "Blocked:", dead.Name, "unreachable", "member remove")
			gomega.Expect(rowOf(exit.Output, dead.Name)[1]).To(gomega.Equal("no"))
			for form := range storedSince {
				gomega.Expect(exit.Output).To(haveLineWith("Step:", form))
			}
		}
		gomega.Expect(w.client().Downgrade(w.step(), clientv3.DowngradeEnable, string(older))).Error().
			To(gomega.MatchError(gomega.ContainSubstring("%s is unreachable", dead.Name)))

		w.restart(dead)
		w.awaitRest(newer)
		w.awaitStoredForms(newer)
		w.expectState(before)
	})

	s.spec("goes ahead without a dead member, which must then run the newer binary once more", nil, func(w *world) {
		w.startLoaded(newer, withEagerCheckpoints())
		w.useStoredForms()
		dead := w.leaderLast()[0]
		dead.Kill()
		gomega.Expect(succeeds(w.ctl("downgrade", string(older), "--ignore-unreachable"))).To(haveLineWith("Next:", dead.Name, "last ran"))

		w.expectRefusedOn(dead, w.binary(older), string(newer), "Start release")
		w.restart(dead)
		w.awaitRest(older)
		w.roll(older)
		w.finish()
	})
}

func (s *suite) migrationSpecs() {
	older, newer := s.oldest(), s.newest()

	s.spec("waits for a member that is killed twice while it migrates, and can be repeated", tags(Quick), func(w *world) {
		w.startLoaded(newer)
		w.fill(severalBatches)
		members := w.leaderLast()
		victim := members[0]
		must(victim.Arm(cluster.MigrationBatch))
		interrupted := w.startCtl("downgrade", string(older))
		w.awaitTrip(victim)
		w.eventually(interrupted.Output).Should(haveLineWith("Waiting for", victim.Name))
		interrupted.Kill()

		status := w.awaitStatus("the others to migrate", func(s *admin.Status) bool { return len(s.Unsettled()) == 1 })
		gomega.Expect(status.Phase).To(gomega.Equal(version.Migrating))
		gomega.Expect(rowOf(succeeds(w.ctl("status")), victim.Name)).To(gomega.ContainElement("pending"))
		gomega.Expect(w.memberGauge(members[1], "rung_member_migration_progress_ratio", victim)).To(gomega.BeNumerically("<", 1))
		w.expectRefusedOn(victim, w.binary(older), string(newer), "downgrade")

		repeated := w.startCtl("downgrade", string(older))
		must(victim.Arm(cluster.MigrationBatch))
		must(victim.Start())
		w.awaitTrip(victim)
		gomega.Expect(repeated.Exited()).To(gomega.BeFalse(), repeated.Output)
		w.restart(victim)
		gomega.Expect(succeeds(got(repeated.Wait(w.step())))).To(haveLineWith("Every binary can be replaced", string(older)))

		w.roll(older)
		gomega.Expect(w.awaitRest(older).Downgrading).To(gomega.BeFalse())
		gomega.Expect(succeeds(w.ctl("downgrade", string(older)))).To(haveLineWith("already"))
		gomega.Expect(w.count(filledPrefix)).To(gomega.Equal(severalBatches))
		w.finish()
	})

	for _, p := range s.pairs() {
		text := fmt.Sprintf("needs no traffic to clear the data and the endless log of %s for %s", p.newer, p.older)
		s.spec(text, tags(p.down()), func(w *world) {
			c := w.start(p.older, withEndlessLog(), withEagerCheckpoints())
			w.roll(p.newer)
			w.useStoredForms()
			w.awaitStoredForms(p.newer)
			before := w.state()

			// One verdict: what the preflight clears, the target opens.
			gomega.Expect(w.preflight(p.older).Clear()).To(gomega.BeTrue())
			written := got(w.leader().Status(w.step())).RaftIndex
			succeeds(w.ctl("downgrade", string(p.older)))
			c.Kill()
			for _, m := range c.Members() {
				// A checkpoint that was on its way may follow the cut. The target
				// rejects it by its label, as the newer binary did.
				gomega.Expect(w.inspect(m).Log.Base).To(gomega.BeNumerically(">", written))
				m.Binary = w.binary(p.older)
			}
			must(c.Start(w.step()))
			w.awaitRest(p.older)
			w.awaitStoredForms(p.older)
			w.expectState(before)
		})
	}

	s.spec("climbs and descends one release at a time, with every storage version following", nil, func(w *world) {
		c := w.startLoaded(older, withEndlessLog(), withEagerCheckpoints())
		expectStored := func(release cluster.Release) {
			w.useStoredForms()
			for _, m := range c.Members() {
				must(m.Stop(w.step()))
				gomega.Expect(cluster.ReleaseOf(w.inspect(m).Storage)).To(gomega.Equal(release))
				w.restart(m)
			}
		}
		for _, release := range s.releases[1:] {
			w.roll(release)
			expectStored(release)
		}
		for i := len(s.releases) - 2; i >= 0; i-- {
			w.downgrade(s.releases[i])
			expectStored(s.releases[i])
		}
		w.finishPlanned()
	})
}

func (s *suite) cancelSpecs() {
	older, newer := s.oldest(), s.newest()

	for replaced := range 3 {
		text := fmt.Sprintf("is cancelled with %d members replaced, and the leader killed after each step", replaced)
		s.spec(text, tags(when(replaced == 1, Quick)), func(w *world) {
			lowered := w.startLoaded(newer).Members()[:replaced]
			succeeds(w.ctl("downgrade", string(older)))
			w.crashLeader()
			for _, m := range lowered {
				w.replace(older, m)
				w.crashLeader()
			}
			gomega.Expect(w.awaitRest(older).Downgrading).To(gomega.BeTrue())

			gomega.Expect(succeeds(w.ctl("downgrade", "--cancel"))).To(haveLineWith("cancelled"))
			w.crashLeader()
			for _, m := range lowered {
				gomega.Expect(w.awaitRest(older).Downgrading).To(gomega.BeFalse())
				w.replace(newer, m)
			}
			w.awaitRest(newer)
			gomega.Expect(succeeds(w.ctl("downgrade", "--cancel"))).To(haveLineWith("No downgrade"))
			w.finish()
		})
	}

	s.spec("is cancelled in the middle of a migration, and rises only once that has ended", nil, func(w *world) {
		w.startLoaded(newer, withEagerCheckpoints())
		w.useStoredForms()
		w.fill(severalBatches)
		victim := w.leaderLast()[0]
		must(victim.Arm(cluster.MigrationBatch))
		waiting := w.startCtl("downgrade", string(older))
		w.awaitTrip(victim)

		succeeds(w.ctl("downgrade", "--cancel"))
		w.awaitStatus("the others to migrate", func(s *admin.Status) bool { return len(s.Unsettled()) == 1 })
		w.expectClusterAt(older)
		waiting.Kill()
		w.restart(victim)
		w.awaitRest(newer)

		w.fill(severalBatches)
		w.downgrade(older)
		w.finish()
	})

	s.spec("is never inferred from old binaries, even when every member is given one", nil, func(w *world) {
		c := w.startLoaded(older)
		w.roll(newer)
		c.Kill()
		for _, m := range c.Members() {
			for _, release := range s.releases[:len(s.releases)-1] {
				w.expectRefusedOn(m, w.binary(release), string(newer), "`rungctl downgrade "+string(release)+"`")
			}
		}
		must(c.Start(w.step()))
		w.awaitRest(newer)
		w.finish()
	})

	s.spec("is not ended by restarts on the newer binary", nil, func(w *world) {
		members := w.startLoaded(newer).Members()
		succeeds(w.ctl("downgrade", string(older)))
		w.replace(older, members[0])
		w.replace(newer, members...)
		gomega.Expect(w.awaitRest(older).Downgrading).To(gomega.BeTrue())
		w.roll(older)
		gomega.Expect(w.awaitRest(older).Downgrading).To(gomega.BeFalse())
		w.finishPlanned()
	})
}

// crashLeader kills the leader and starts it again.
func (w *world) crashLeader() {
	ginkgo.GinkgoHelper()
	leader := w.leader()
	ginkgo.By("killing " + leader.Name)
	leader.Kill()
	w.restart(leader)
}
