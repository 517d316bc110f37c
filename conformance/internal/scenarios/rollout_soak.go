package scenarios

import (
	"path/filepath"
	"syscall"

	"github.com/onsi/gomega"

	"github.com/rungkv/rung/internal/cluster"
)

func (s *suite) soakSpecs(p pair) {
	s.spec("soaks the first member and the held cluster, and then finalizes", tags(p.up()), func(f *fixture) {
		f.setup.startLoaded(p.older)
		r := startRollout(f, p.newer, "--soak=1s")
		gomega.Expect(r.complete(0)).To(gomega.HaveLen(3))
		gomega.Expect(r.Output()).To(gomega.MatchRegexp(`(?s)Replacing.*Watching m\d for 1s.*Replacing.*Replacing.*Watching the cluster for 1s.*Finalizing`))
		f.versions.expectAllAt(cluster.Settled(p.newer))
		f.check.finishPlanned()
	})

	for _, d := range p.directions() {
		s.spec("rolls back "+d.name+" whose first member crashes in the soak", tags(d.label, when(d.to == p.newer, Quick)), func(f *fixture) {
			f.setup.startLoaded(d.from)
			r := startRollout(f, d.to, "--soak=1h")
			first := r.expectCall()
			r.replaceMember(first)
			f.eventually(r.Output).Should(haveLineWith("Watching", first.member.Name))
			f.load.awaitTraffic()
			gomega.Expect(filepath.Glob(filepath.Join(r.hook, "*", "ready"))).To(gomega.BeEmpty())
			first.member.Kill()

			gomega.Expect(r.complete(1)).To(gomega.Equal([]*cluster.Member{first.member}))
			gomega.Expect(r.Output()).To(haveLineWith("soak failed", first.member.Name))
			f.versions.expectAllAt(cluster.Settled(d.from))
			f.check.finish()
		})

		s.spec("rolls back "+d.name+" in the last soak, beginning with the member that crashed", tags(d.label), func(f *fixture) {
			f.setup.startLoaded(d.from)
			r := startRollout(f, d.to, "--soak=5s")
			first := r.expectCall()
			r.replaceMember(first)
			r.replaceMember(r.expectCall())
			r.replaceMember(r.expectCall())
			f.eventually(r.Output).Should(haveLineWith("Watching the cluster"))
			first.member.Kill()

			putBack := r.complete(1)
			gomega.Expect(putBack).To(gomega.HaveLen(3))
			gomega.Expect(putBack[0]).To(gomega.BeIdenticalTo(first.member))
			f.versions.expectAllAt(cluster.Settled(d.from))
			f.check.finish()
		})
	}

	s.spec("notices a crash in the soak that is over between two looks", tags(p.up()), func(f *fixture) {
		f.setup.start(p.older)
		r := startRollout(f, p.newer, "--soak=1h")
		first := r.expectCall()
		r.replaceMember(first)
		f.eventually(r.Output).Should(haveLineWith("Watching"))

		r.Signal(syscall.SIGSTOP)
		first.member.Kill()
		f.members.restart(first.member)
		r.Signal(syscall.SIGCONT)
		f.eventually(r.Output).Should(haveLineWith("soak failed", first.member.Name))
	})
}
