package scenarios

import (
	"fmt"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/conformance/cluster"
)

func (s *suite) rolloutSpecs() {
	for _, p := range s.pairs() {
		if p.widest && s.Rungctl != "" {
			s.rolloutProcedureSpecs(p)
			s.rolloutGuardSpecs(p)
			s.rolloutFailureSpecs(p)
			s.rolloutInterruptionSpecs(p)
		}
	}
}

// rollOut runs a whole rollout, which must leave the cluster settled.
func (w *world) rollOut(to cluster.Release) *rollout {
	ginkgo.GinkgoHelper()
	r := w.startRollout(to)
	r.complete(0)
	w.expectAllAt(cluster.Settled(to))
	return r
}

// expectAllAt checks every member's versions, without waiting.
func (w *world) expectAllAt(want cluster.Versions) {
	ginkgo.GinkgoHelper()
	for _, m := range w.cluster.Members() {
		gomega.Expect(m.Versions(w.step())).To(gomega.Equal(want), "member %s", m)
	}
}

func (s *suite) rolloutProcedureSpecs(p pair) {
	s.spec("goes up, leader last, and comes down, with TLS and auth", tags(p.up(), p.down(), Quick), func(w *world) {
		members := w.startLoaded(p.older, withTLS, withAuth).Members()
		w.moveLeader(members[0])
		term := got(members[0].Status(w.step())).RaftTerm

		up := w.startRollout(p.newer)
		for range 2 {
			call := up.expectCall()
			// A crowded machine can cause an election, and then any order is right.
			if got(members[0].Status(w.step())).RaftTerm == term {
				gomega.Expect(call.member).NotTo(gomega.BeIdenticalTo(members[0]))
			}
			up.obey(call)
		}
		gomega.Expect(up.complete(0)).To(gomega.HaveLen(1))
		w.expectAllAt(cluster.Settled(p.newer))
		gomega.Expect(filepath.Glob(filepath.Join(up.backups, "*.db"))).To(gomega.HaveLen(1))
		gomega.Expect(up.Output()).NotTo(gomega.ContainSubstring("\x1b"), "the output is no terminal")

		gomega.Expect(w.startRollout(p.newer).complete(0)).To(gomega.BeEmpty(), "a repeated rollout has nothing to do")
		w.rollOut(p.older)
		w.finishPlanned()
	})

	s.spec("changes nothing in a dry run", tags(p.down()), func(w *world) {
		w.start(p.newer)
		revision := got(w.client().Put(w.step(), "key", "value")).Header.Revision

		r := w.startRollout(p.older, "--dry-run")
		gomega.Expect(r.complete(0)).To(gomega.BeEmpty())
		for _, m := range w.cluster.Members() {
			gomega.Expect(r.Output()).To(haveLineWith("replace", m.Name))
		}
		gomega.Expect(filepath.Glob(filepath.Join(r.backups, "*.db"))).To(gomega.HaveLen(1))
		gomega.Expect(got(w.client().Get(w.step(), "key")).Header.Revision).To(gomega.Equal(revision))
		w.expectAllAt(cluster.Settled(p.newer))
	})

	s.spec("keeps the hold, so that going back needs no downgrade", tags(p.up()), func(w *world) {
		w.startLoaded(p.older)
		held := cluster.Versions{Binary: p.newer, Cluster: p.older, Storage: p.older}
		w.startRollout(p.newer, "--keep-hold").complete(0)
		w.traffic()
		w.expectAllAt(held)
		gomega.Expect(w.rollOut(p.older).Output()).NotTo(gomega.ContainSubstring("downgrade"))

		w.startRollout(p.newer, "--keep-hold").complete(0)
		w.expectAllAt(held)
		gomega.Expect(w.startRollout(p.newer).complete(0)).To(gomega.BeEmpty(), "only finalizing is left")
		w.expectAllAt(cluster.Settled(p.newer))
		w.finishPlanned()
	})

	s.spec("replaces a learner first", tags(p.up(), p.down()), func(w *world) {
		c := w.startLoaded(p.older)
		learner := got(c.Join(w.step(), w.settings(p.older), cluster.Learner))
		for _, to := range []cluster.Release{p.newer, p.older} {
			gomega.Expect(w.startRollout(to).complete(0)[0]).To(gomega.BeIdenticalTo(learner))
			w.expectAllAt(cluster.Settled(to))
		}
		w.finishPlanned()
	})

	s.spec("finds the other members from one endpoint", tags(p.up()), func(w *world) {
		members := w.startLoaded(p.older).Members()
		r := w.startRollout(p.newer, "--endpoints="+members[0].ClientURL())
		for call := r.expectCall(); call != nil; call = r.next() {
			if call.member == members[0] {
				must(call.member.Stop(w.step()))
				call.exit(1)
				break
			}
			r.obey(call)
		}
		r.complete(1)
		gomega.Expect(r.Output()).To(gomega.ContainSubstring("is back on its earlier release"))
		w.expectAllAt(cluster.Settled(p.older))
		w.finishPlanned()
	})

	for _, size := range []int{1, 2} {
		s.spec(fmt.Sprintf("warns about a cluster of %d, and rolls it", size), tags(p.up(), p.down()), func(w *world) {
			w.startLoaded(p.older, withSize(size))
			gomega.Expect(w.rollOut(p.newer).Output()).To(haveLineWith("warning", "unavailable"))
			w.rollOut(p.older)
			w.finish()
		})
	}
}

func (s *suite) rolloutGuardSpecs(p pair) {
	s.spec("passes member names to the command as text", tags(p.up()), func(w *world) {
		names := []string{"$(touch planted)", "`touch planted`; touch planted", "'\"; touch planted; \"' \x1b[2J"}
		c := w.start(p.older, func(c *cluster.Config) {
			for i, name := range names {
				c.Members[i].Name = name
			}
		})
		r := w.startRollout(p.newer)
		gomega.Expect(r.complete(0)).To(gomega.HaveLen(len(names)))
		gomega.Expect(filepath.Join(c.Dir(), "planted")).NotTo(gomega.BeAnExistingFile())
		gomega.Expect(r.Output()).NotTo(gomega.ContainSubstring("\x1b"))
	})

	s.spec("does not begin while a member is down", tags(p.up()), func(w *world) {
		w.start(p.older)
		down := w.leaderLast()[0]
		must(down.Stop(w.step()))
		r := w.startRollout(p.newer)
		gomega.Expect(r.complete(1)).To(gomega.BeEmpty())
		gomega.Expect(r.Output()).To(haveLineWith(down.Name, "not reachable"))
	})

	s.spec("stops no second member while another is down", tags(p.up()), func(w *world) {
		w.startLoaded(p.older)
		r := w.startRollout(p.newer)
		first := r.expectCall()
		must(first.member.Replace(w.step(), w.binary(p.newer)))
		other := slices.DeleteFunc(w.leaderLast(), func(m *cluster.Member) bool { return m == first.member })[0]
		must(other.Stop(w.step()))
		first.exit(0)

		w.eventually(r.Output).Should(haveLineWith("waiting", other.Name))
		w.traffic()
		gomega.Expect(filepath.Glob(filepath.Join(r.hook, "*", "ready"))).To(gomega.BeEmpty())
		w.restart(other)
		gomega.Expect(r.complete(0)).To(gomega.HaveLen(2))
		w.finishPlanned()
	})

	s.spec("lets only one of two proceed", tags(p.up()), func(w *world) {
		w.startLoaded(p.older)
		first := w.startRollout(p.newer)
		// The lock must have come through a restart and a change of leader.
		replaced := first.expectCall()
		first.obey(replaced)
		pending := first.expectCall()
		w.moveLeader(replaced.member)

		second := w.startRollout(p.newer)
		gomega.Expect(second.complete(1)).To(gomega.BeEmpty())
		gomega.Expect(second.Output()).To(gomega.ContainSubstring("another rollout is running"))

		first.obey(pending)
		first.complete(0)
		w.expectAllAt(cluster.Settled(p.newer))
		w.finishPlanned()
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
		s.spec("puts members back when the command fails in "+d.name, tags(d.label, when(d.to == p.newer, Quick)), func(w *world) {
			w.startLoaded(d.from)
			r := w.startRollout(d.to)
			first := r.expectCall()
			r.obey(first)
			second := r.expectCall()
			must(second.member.Stop(w.step()))
			second.exit(7)

			gomega.Expect(r.complete(1)).To(gomega.Equal([]*cluster.Member{second.member, first.member}))
			gomega.Expect(r.Output()).To(gomega.ContainSubstring("exit status 7"))
			w.expectAllAt(cluster.Settled(d.from))
			w.finishPlanned()
		})
	}

	s.spec("puts members back when a new binary does not come up, and leaves no hold", tags(p.up()), func(w *world) {
		w.startLoaded(p.older)
		r := w.startRollout(p.newer, "--member-timeout=5s")
		call := r.expectCall()
		must(call.member.Stop(w.step()))
		call.exit(0)
		gomega.Expect(r.complete(1)).To(gomega.Equal([]*cluster.Member{call.member}))
		w.expectAllAt(cluster.Settled(p.older))

		w.roll(p.newer)
		w.finishPlanned()
	})
}

func (s *suite) rolloutInterruptionSpecs(p pair) {
	for _, d := range p.directions() {
		s.spec("carries on "+d.name+" that was killed with a member stopped", tags(d.label), func(w *world) {
			w.startLoaded(d.from)
			killed := w.startRollout(d.to)
			killed.obey(killed.expectCall())
			stopped := killed.expectCall().member
			must(stopped.Stop(w.step()))
			killed.Kill()

			replaced := w.startRollout(d.to).complete(0)
			gomega.Expect(replaced).To(gomega.HaveLen(2))
			gomega.Expect(replaced[0]).To(gomega.BeIdenticalTo(stopped))
			w.expectAllAt(cluster.Settled(d.to))
			w.finishPlanned()
		})
	}

	s.spec("frees its lock at once on an interrupt, and carries on", tags(p.up(), Quick), func(w *world) {
		w.startLoaded(p.older)
		interrupted := w.startRollout(p.newer)
		interrupted.obey(interrupted.expectCall())
		interrupted.expectCall()
		interrupted.Signal(syscall.SIGINT)
		gomega.Expect(interrupted.complete(1)).To(gomega.BeEmpty())
		gomega.Expect(got(w.client().Get(w.step(), "/rung/", clientv3.WithPrefix())).Kvs).To(gomega.BeEmpty())

		gomega.Expect(w.startRollout(p.newer).complete(0)).To(gomega.HaveLen(2))
		w.expectAllAt(cluster.Settled(p.newer))
		w.finishPlanned()
	})
}
