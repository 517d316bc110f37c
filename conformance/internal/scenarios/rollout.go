package scenarios

import (
	"fmt"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/cluster"
)

func (s *suite) rolloutSpecs() {
	for _, p := range s.pairs() {
		if p.widest && s.Rungctl != "" {
			s.rolloutProcedureSpecs(p)
			s.rolloutGuardSpecs(p)
			s.rolloutFailureSpecs(p)
			s.rolloutInterruptionSpecs(p)
			s.restartSpecs(p)
			s.soakSpecs(p)
		}
	}
}

// rollOut runs a whole rollout, which must leave the cluster settled.
func rollOut(f *fixture, to cluster.Release) *rollout {
	ginkgo.GinkgoHelper()
	r := startRollout(f, to)
	r.complete(0)
	f.versions.expectAllAt(cluster.Settled(to))
	return r
}

func (s *suite) rolloutProcedureSpecs(p pair) {
	s.spec("goes up, leader last, and comes down, with TLS and auth", tags(p.up(), p.down(), Quick), func(f *fixture) {
		members := f.setup.startLoaded(p.older, withTLS, withAuth).Members()
		f.members.moveLeader(members[0])
		term := got(members[0].Status(f.ctx())).RaftTerm

		up := startRollout(f, p.newer)
		for range 2 {
			call := up.expectCall()
			// A crowded machine can cause an election, and then any order is right.
			if got(members[0].Status(f.ctx())).RaftTerm == term {
				gomega.Expect(call.member).NotTo(gomega.BeIdenticalTo(members[0]))
			}
			up.replaceMember(call)
		}
		gomega.Expect(up.complete(0)).To(gomega.HaveLen(1))
		f.versions.expectAllAt(cluster.Settled(p.newer))
		gomega.Expect(filepath.Glob(filepath.Join(up.backups, "*.db"))).To(gomega.HaveLen(1))
		gomega.Expect(up.Output()).NotTo(gomega.ContainSubstring("\x1b"), "the output is no terminal")

		gomega.Expect(startRollout(f, p.newer).complete(0)).To(gomega.BeEmpty(), "a repeated rollout has nothing to do")
		rollOut(f, p.older)
		f.check.finishPlanned()
	})

	s.spec("changes nothing in a dry run", tags(p.down()), func(f *fixture) {
		f.setup.start(p.newer)
		revision := got(f.client().Put(f.ctx(), "key", "value")).Header.Revision

		r := startRollout(f, p.older, "--dry-run")
		gomega.Expect(r.complete(0)).To(gomega.BeEmpty())
		for _, m := range f.cluster.Members() {
			gomega.Expect(r.Output()).To(haveLineWith("replace", m.Name))
		}
		gomega.Expect(filepath.Glob(filepath.Join(r.backups, "*"))).To(gomega.BeEmpty())
		gomega.Expect(got(f.client().Get(f.ctx(), "key")).Header.Revision).To(gomega.Equal(revision))
		f.versions.expectAllAt(cluster.Settled(p.newer))
	})

	s.spec("keeps the hold, so that going back needs no downgrade", tags(p.up()), func(f *fixture) {
		f.setup.startLoaded(p.older)
		held := cluster.Versions{Binary: p.newer, Cluster: p.older, Storage: p.older}
		startRollout(f, p.newer, "--keep-hold").complete(0)
		f.load.awaitTraffic()
		f.versions.expectAllAt(held)
		gomega.Expect(rollOut(f, p.older).Output()).NotTo(gomega.ContainSubstring("downgrade"))

		startRollout(f, p.newer, "--keep-hold").complete(0)
		f.versions.expectAllAt(held)
		gomega.Expect(startRollout(f, p.newer).complete(0)).To(gomega.BeEmpty(), "only finalizing is left")
		f.versions.expectAllAt(cluster.Settled(p.newer))
		f.check.finishPlanned()
	})

	s.spec("replaces a learner first", tags(p.up(), p.down()), func(f *fixture) {
		c := f.setup.startLoaded(p.older)
		learner := got(c.Join(f.ctx(), f.settings(p.older), cluster.Learner))
		for _, to := range []cluster.Release{p.newer, p.older} {
			gomega.Expect(startRollout(f, to).complete(0)[0]).To(gomega.BeIdenticalTo(learner))
			f.versions.expectAllAt(cluster.Settled(to))
		}
		f.check.finishPlanned()
	})

	s.spec("finds the other members from one endpoint", tags(p.up()), func(f *fixture) {
		members := f.setup.startLoaded(p.older).Members()
		r := startRollout(f, p.newer, "--endpoints="+members[0].ClientURL())
		for call := r.expectCall(); call != nil; call = r.next() {
			if call.member == members[0] {
				must(call.member.Stop(f.ctx()))
				call.exit(1)
				break
			}
			r.replaceMember(call)
		}
		r.complete(1)
		gomega.Expect(r.Output()).To(gomega.ContainSubstring("is back on its earlier release"))
		f.versions.expectAllAt(cluster.Settled(p.older))
		f.check.finishPlanned()
	})

	for _, size := range []int{1, 2} {
		s.spec(fmt.Sprintf("warns about a cluster of %d, and rolls it", size), tags(p.up(), p.down()), func(f *fixture) {
			f.setup.startLoaded(p.older, withSize(size))
			gomega.Expect(rollOut(f, p.newer).Output()).To(haveLineWith("warning", "unavailable"))
			rollOut(f, p.older)
			f.check.finish()
		})
	}
}

func (s *suite) rolloutGuardSpecs(p pair) {
	s.spec("passes member names to the command as text", tags(p.up()), func(f *fixture) {
		names := []string{"$(touch planted)", "`touch planted`; touch planted", "'\"; touch planted; \"' \x1b[2J"}
		c := f.setup.start(p.older, func(c *cluster.Config) {
			for i, name := range names {
				c.Members[i].Name = name
			}
		})
		r := startRollout(f, p.newer)
		gomega.Expect(r.complete(0)).To(gomega.HaveLen(len(names)))
		gomega.Expect(filepath.Join(c.Dir(), "planted")).NotTo(gomega.BeAnExistingFile())
		gomega.Expect(r.Output()).NotTo(gomega.ContainSubstring("\x1b"))
	})

	s.spec("does not begin while a member is down", tags(p.up()), func(f *fixture) {
		f.setup.start(p.older)
		down := f.leaderLast()[0]
		must(down.Stop(f.ctx()))
		r := startRollout(f, p.newer)
		gomega.Expect(r.complete(1)).To(gomega.BeEmpty())
		gomega.Expect(r.Output()).To(haveLineWith(down.Name, "not reachable"))
	})

	s.spec("stops no second member while another is down", tags(p.up()), func(f *fixture) {
		f.setup.startLoaded(p.older)
		r := startRollout(f, p.newer)
		first := r.expectCall()
		must(first.member.Replace(f.ctx(), f.binary(p.newer)))
		other := slices.DeleteFunc(f.leaderLast(), func(m *cluster.Member) bool { return m == first.member })[0]
		must(other.Stop(f.ctx()))
		first.exit(0)

		f.eventually(r.Output).Should(haveLineWith("waiting", other.Name))
		f.load.awaitTraffic()
		gomega.Expect(filepath.Glob(filepath.Join(r.hook, "*", "ready"))).To(gomega.BeEmpty())
		f.members.restart(other)
		gomega.Expect(r.complete(0)).To(gomega.HaveLen(2))
		f.check.finishPlanned()
	})

	s.spec("lets only one of two proceed", tags(p.up()), func(f *fixture) {
		f.setup.startLoaded(p.older)
		first := startRollout(f, p.newer)
		// The lock must have come through a restart and a change of leader.
		replaced := first.expectCall()
		first.replaceMember(replaced)
		pending := first.expectCall()
		f.members.moveLeader(replaced.member)

		second := startRollout(f, p.newer)
		gomega.Expect(second.complete(1)).To(gomega.BeEmpty())
		gomega.Expect(second.Output()).To(gomega.ContainSubstring("another rollout is running"))

		first.replaceMember(pending)
		first.complete(0)
		f.versions.expectAllAt(cluster.Settled(p.newer))
		f.check.finishPlanned()
	})
}

// direction is one way through a pair.
type direction struct {
	name, label string
	from, to    cluster.Release
}

func (p pair) directions() []direction {
	return []direction{{"an upgrade", p.up(), p.older, p.newer}, {"a downgrade", p.down(), p.newer, p.older}}
}

func (s *suite) rolloutFailureSpecs(p pair) {
	for _, d := range p.directions() {
		s.spec("puts members back when the command fails in "+d.name, tags(d.label, when(d.to == p.newer, Quick)), func(f *fixture) {
			f.setup.startLoaded(d.from)
			r := startRollout(f, d.to)
			first := r.expectCall()
			r.replaceMember(first)
			second := r.expectCall()
			must(second.member.Stop(f.ctx()))
			second.exit(7)

			gomega.Expect(r.complete(1)).To(gomega.Equal([]*cluster.Member{second.member, first.member}))
			gomega.Expect(r.Output()).To(gomega.ContainSubstring("exit status 7"))
			f.versions.expectAllAt(cluster.Settled(d.from))
			f.check.finishPlanned()
		})
	}

	s.spec("puts members back when a new binary does not come up, and leaves no hold", tags(p.up()), func(f *fixture) {
		f.setup.startLoaded(p.older)
		r := startRollout(f, p.newer, "--member-timeout=5s")
		call := r.expectCall()
		must(call.member.Stop(f.ctx()))
		call.exit(0)
		gomega.Expect(r.complete(1)).To(gomega.Equal([]*cluster.Member{call.member}))
		f.versions.expectAllAt(cluster.Settled(p.older))

		f.versions.roll(p.newer)
		f.check.finishPlanned()
	})
}

func (s *suite) rolloutInterruptionSpecs(p pair) {
	for _, d := range p.directions() {
		s.spec("carries on "+d.name+" that was killed with a member stopped", tags(d.label), func(f *fixture) {
			f.setup.startLoaded(d.from)
			killed := startRollout(f, d.to)
			killed.replaceMember(killed.expectCall())
			stopped := killed.expectCall().member
			must(stopped.Stop(f.ctx()))
			killed.Kill()

			replaced := startRollout(f, d.to).complete(0)
			gomega.Expect(replaced).To(gomega.HaveLen(2))
			gomega.Expect(replaced[0]).To(gomega.BeIdenticalTo(stopped))
			f.versions.expectAllAt(cluster.Settled(d.to))
			f.check.finishPlanned()
		})
	}

	s.spec("frees its lock at once on an interrupt, and carries on", tags(p.up(), Quick), func(f *fixture) {
		f.setup.startLoaded(p.older)
		interrupted := startRollout(f, p.newer)
		interrupted.replaceMember(interrupted.expectCall())
		interrupted.expectCall()
		interrupted.Signal(syscall.SIGINT)
		gomega.Expect(interrupted.complete(1)).To(gomega.BeEmpty())
		gomega.Expect(got(f.client().Get(f.ctx(), "/rung/", clientv3.WithPrefix())).Kvs).To(gomega.BeEmpty())

		gomega.Expect(startRollout(f, p.newer).complete(0)).To(gomega.HaveLen(2))
		f.versions.expectAllAt(cluster.Settled(p.newer))
		f.check.finishPlanned()
	})
}
