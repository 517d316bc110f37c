package scenarios

import (
	"fmt"

	"github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/admin"
)

// withEndlessLog keeps members from ever cutting their logs by themselves.
func withEndlessLog() option { return withFlags("--snapshot-count=100000000") }

func (s *suite) downgradeSpecs() {
	s.preflightSpecs()
	s.migrationSpecs()
	s.cancelSpecs()
	s.laggingSpecs()
}

func (s *suite) preflightSpecs() {
	older, newer := s.oldest(), s.newest()

	s.spec("reports each member's work in a dry run, and is blocked by a dead one", tags(Quick), func(f *fixture) {
		f.setup.start(newer, withEagerCheckpoints())
		useStoredForms(f)
		awaitStoredForms(f, newer)
		before := f.check.state()

		verdict := f.ctl.preflight(older)
		gomega.Expect(verdict.Members).To(gomega.HaveLen(3))
		for _, m := range verdict.Members {
			gomega.Expect(m.Reachable).To(gomega.BeTrue())
			gomega.Expect(m.Rewritten.Rows).To(gomega.BeEquivalentTo(f.kv.count(filledPrefix)+1), "the compressed values and one changed key")
			gomega.Expect(m.Dropped.Rows).To(gomega.BeEquivalentTo(2), "one checkpoint and one hash")
			gomega.Expect(m.DiskNeeded).To(gomega.BeNumerically(">", m.Rewritten.Bytes))
		}
		refuses(f.ctl.run("downgrade", "3.3", "--dry-run"), "3.3", "as far as "+string(older))

		dead := f.leaderLast()[0]
		dead.Kill()
		for _, flags := range [][]string{{"--dry-run"}, nil} {
			exit := f.ctl.run(append([]string{"downgrade", string(older)}, flags...)...)
			refuses(exit, "Blocked:", dead.Name, "unreachable", "member remove")
			gomega.Expect(rowOf(exit.Output, dead.Name)[1]).To(gomega.Equal("no"))
			for form := range storedSince {
				gomega.Expect(exit.Output).To(haveLineWith("Step:", form))
			}
		}
		gomega.Expect(f.client().Downgrade(f.ctx(), clientv3.DowngradeEnable, string(older))).Error().
			To(gomega.MatchError(gomega.ContainSubstring("%s is unreachable", dead.Name)))

		f.members.restart(dead)
		f.admin.awaitIdle(newer)
		awaitStoredForms(f, newer)
		f.check.expectState(before)
	})

	s.spec("goes ahead without a dead member, which must then run the newer binary once more", nil, func(f *fixture) {
		f.setup.startLoaded(newer, withEagerCheckpoints())
		useStoredForms(f)
		dead := f.leaderLast()[0]
		dead.Kill()
		gomega.Expect(succeeds(f.ctl.run("downgrade", string(older), "--ignore-unreachable"))).To(haveLineWith("Next:", dead.Name, "last ran"))

		f.members.expectRefusedOn(dead, f.binary(older), string(newer), "Start release")
		f.members.restart(dead)
		f.admin.awaitIdle(older)
		f.versions.roll(older)
		f.check.finish()
	})
}

func (s *suite) migrationSpecs() {
	older, newer := s.oldest(), s.newest()

	s.spec("waits for a member that is killed twice while it migrates, and can be repeated", tags(Quick), func(f *fixture) {
		f.setup.startLoaded(newer)
		f.kv.fill(severalBatches)
		members := f.leaderLast()
		victim := members[0]
		must(victim.Arm(cluster.MigrationBatch))
		interrupted := f.ctl.start("downgrade", string(older))
		f.members.awaitFailpoint(victim)
		f.eventually(interrupted.Output).Should(haveLineWith("Waiting for", victim.Name))
		interrupted.Kill()

		status := f.admin.awaitStatus("the others to migrate", func(s *admin.Status) bool { return len(s.Unsettled()) == 1 })
		gomega.Expect(status.Phase).To(gomega.Equal(version.Migrating))
		gomega.Expect(rowOf(succeeds(f.ctl.run("status")), victim.Name)).To(gomega.ContainElement("pending"))
		gomega.Expect(memberGauge(f, members[1], "rung_member_migration_progress_ratio", victim)).To(gomega.BeNumerically("<", 1))
		f.members.expectRefusedOn(victim, f.binary(older), string(newer), "downgrade")

		repeated := f.ctl.start("downgrade", string(older))
		must(victim.Arm(cluster.MigrationBatch))
		must(victim.Start())
		f.members.awaitFailpoint(victim)
		gomega.Expect(repeated.Exited()).To(gomega.BeFalse(), repeated.Output)
		f.members.restart(victim)
		gomega.Expect(succeeds(got(repeated.Wait(f.ctx())))).To(haveLineWith("Every binary can be replaced", string(older)))

		f.versions.roll(older)
		gomega.Expect(f.admin.awaitIdle(older).Downgrading).To(gomega.BeFalse())
		gomega.Expect(succeeds(f.ctl.run("downgrade", string(older)))).To(haveLineWith("already"))
		gomega.Expect(f.kv.count(filledPrefix)).To(gomega.Equal(severalBatches))
		f.check.finish()
	})

	for _, p := range s.pairs() {
		text := fmt.Sprintf("needs no traffic to clear the data and the endless log of %s for %s", p.newer, p.older)
		s.spec(text, tags(p.down()), func(f *fixture) {
			c := f.setup.start(p.older, withEndlessLog(), withEagerCheckpoints())
			f.versions.roll(p.newer)
			useStoredForms(f)
			awaitStoredForms(f, p.newer)
			before := f.check.state()

			// The target release must open every directory that the preflight has passed.
			gomega.Expect(f.ctl.preflight(p.older).Clear()).To(gomega.BeTrue())
			written := got(f.leader().Status(f.ctx())).RaftIndex
			succeeds(f.ctl.run("downgrade", string(p.older)))
			c.Kill()
			for _, m := range c.Members() {
				// A checkpoint that was on its way may follow the cut. The target
				// rejects it by its label, as the newer binary did.
				gomega.Expect(f.offline.inspect(m).Log.Base).To(gomega.BeNumerically(">", written))
				m.Binary = f.binary(p.older)
			}
			must(c.Start(f.ctx()))
			f.admin.awaitIdle(p.older)
			awaitStoredForms(f, p.older)
			f.check.expectState(before)
		})
	}

	s.spec("climbs and descends one release at a time, with every storage version following", nil, func(f *fixture) {
		c := f.setup.startLoaded(older, withEndlessLog(), withEagerCheckpoints())
		expectStored := func(release cluster.Release) {
			useStoredForms(f)
			for _, m := range c.Members() {
				must(m.Stop(f.ctx()))
				gomega.Expect(cluster.ReleaseOf(f.offline.inspect(m).Storage)).To(gomega.Equal(release))
				f.members.restart(m)
			}
		}
		for _, release := range s.releases[1:] {
			f.versions.roll(release)
			expectStored(release)
		}
		for i := len(s.releases) - 2; i >= 0; i-- {
			f.versions.downgrade(s.releases[i])
			expectStored(s.releases[i])
		}
		f.check.finishPlanned()
	})
}

func (s *suite) cancelSpecs() {
	older, newer := s.oldest(), s.newest()

	for replaced := range 3 {
		text := fmt.Sprintf("is cancelled with %d members replaced, and the leader killed after each step", replaced)
		s.spec(text, tags(when(replaced == 1, Quick)), func(f *fixture) {
			lowered := f.setup.startLoaded(newer).Members()[:replaced]
			succeeds(f.ctl.run("downgrade", string(older)))
			f.members.crashLeader()
			for _, m := range lowered {
				f.members.replace(older, m)
				f.members.crashLeader()
			}
			gomega.Expect(f.admin.awaitIdle(older).Downgrading).To(gomega.BeTrue())

			gomega.Expect(succeeds(f.ctl.run("downgrade", "--cancel"))).To(haveLineWith("cancelled"))
			f.members.crashLeader()
			for _, m := range lowered {
				gomega.Expect(f.admin.awaitIdle(older).Downgrading).To(gomega.BeFalse())
				f.members.replace(newer, m)
			}
			f.admin.awaitIdle(newer)
			gomega.Expect(succeeds(f.ctl.run("downgrade", "--cancel"))).To(haveLineWith("No downgrade"))
			f.check.finish()
		})
	}

	s.spec("is cancelled in the middle of a migration, and rises only once that has ended", nil, func(f *fixture) {
		f.setup.startLoaded(newer, withEagerCheckpoints())
		useStoredForms(f)
		f.kv.fill(severalBatches)
		victim := f.leaderLast()[0]
		must(victim.Arm(cluster.MigrationBatch))
		waiting := f.ctl.start("downgrade", string(older))
		f.members.awaitFailpoint(victim)

		succeeds(f.ctl.run("downgrade", "--cancel"))
		f.admin.awaitStatus("the others to migrate", func(s *admin.Status) bool { return len(s.Unsettled()) == 1 })
		f.versions.expectClusterAt(older)
		waiting.Kill()
		f.members.restart(victim)
		f.admin.awaitIdle(newer)

		f.kv.fill(severalBatches)
		f.versions.downgrade(older)
		f.check.finish()
	})

	s.spec("is never inferred from old binaries, even when every member is given one", nil, func(f *fixture) {
		c := f.setup.startLoaded(older)
		f.versions.roll(newer)
		c.Kill()
		for _, m := range c.Members() {
			for _, release := range s.releases[:len(s.releases)-1] {
				f.members.expectRefusedOn(m, f.binary(release), string(newer), "`rungctl downgrade "+string(release)+"`")
			}
		}
		must(c.Start(f.ctx()))
		f.admin.awaitIdle(newer)
		f.check.finish()
	})

	s.spec("is not ended by restarts on the newer binary", nil, func(f *fixture) {
		members := f.setup.startLoaded(newer).Members()
		succeeds(f.ctl.run("downgrade", string(older)))
		f.members.replace(older, members[0])
		f.members.replace(newer, members...)
		gomega.Expect(f.admin.awaitIdle(older).Downgrading).To(gomega.BeTrue())
		f.versions.roll(older)
		gomega.Expect(f.admin.awaitIdle(older).Downgrading).To(gomega.BeFalse())
		f.check.finishPlanned()
	})
}
